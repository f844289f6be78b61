"""Replace torch's own CUDA kernels by its CPU kernels, on the same memory.

Autograd, autocast, the caching allocator and all of torch's cuDNN code stay as they are.
"""

import atexit
import ctypes
import re
import time
import warnings
import weakref

import torch
from torch.utils._pytree import tree_leaves, tree_map

from . import as_tf32

# These call cuDNN, or only handle memory.
_KEPT = re.compile(
    r"aten::(_?cudnn|_use_cudnn|empty|resize|set_|view|as_strided|_reshape_alias|unfold$"
    r"|record_stream|_local_scalar|is_set_to|is_pinned|_pin_memory|_efficientzero|_fused_rms|_assert)"
)
_driver = ctypes.CDLL("libcuda.so.1")


def _on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if isinstance(value, torch.Generator):
        return None  # the CPU's own, which torch.manual_seed seeds too
    if not isinstance(value, torch.Tensor) or not value.is_cuda:
        return value
    storage = value.untyped_storage()
    alias = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), torch.device("cpu"), storage.nbytes()
    )
    empty = torch.empty(0, dtype=value.dtype)
    return empty.set_(alias, value.storage_offset(), value.shape, value.stride())


def _kernel(operation, compute):
    outs = [argument.name for argument in operation._schema.arguments if argument.is_out]

    def run(*arguments, **named):
        with torch._C._AutoDispatchBelowADInplaceOrView():
            torch.cuda.check_error(_driver.standin_launch())
            host_arguments, host_named = tree_map(_on_host, (arguments, named))
            # The CPU cannot resize the card's memory, so an empty `out` is filled afterwards.
            empty = [
                name for name in outs if torch.is_tensor(named[name]) and not named[name].numel()
            ]
            host_named |= {name: torch.empty(0, dtype=named[name].dtype) for name in empty}
            result = compute(*host_arguments, **host_named)
            for name in empty:
                _on_host(named[name].resize_(host_named[name].shape)).copy_(host_named[name])
            aliases = map(id, tree_leaves((host_arguments, host_named)))
            given = dict(zip(aliases, tree_leaves((arguments, named)), strict=True))
            return tree_map(
                lambda each: given[id(each)] if id(each) in given else _on_card(each), result
            )

    return run


def _on_card(value):
    if not isinstance(value, torch.Tensor):
        return value
    copy = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="cuda")
    _on_host(copy).copy_(value)
    return copy


def _product(operation):
    """cuBLAS rounds its operands to TF32 if torch lets it."""

    def compute(*arguments, **named):
        *others, a, b = arguments
        if a.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32":
            a, b = (torch.from_numpy(as_tf32(each.detach().numpy())) for each in (a, b))
        return operation(*others, a, b, **named)

    return compute


def _index(tensor, indices):
    """A kernel cannot raise: a bad index is an assert that ends the context."""
    try:
        return torch.ops.aten.index.Tensor(tensor, indices)
    except IndexError:
        return torch.cuda.check_error(710)


def _softmax(x, dimension, half_to_float):
    return torch.softmax(x.float() if half_to_float else x, dimension)


def _softmax_backward(d_output, output, dimension, input_dtype):
    backward = torch.ops.aten._softmax_backward_data
    return backward(d_output, output, dimension, output.dtype).to(input_dtype)


# Without cuDNN, torch's cells use fused kernels that the CPU lacks.


def _biased(values, bias):
    return values if bias is None else values + bias


def _lstm_cell(from_x, from_h, c, x_bias=None, h_bias=None):
    i, f, g, o = (_biased(from_x, x_bias) + _biased(from_h, h_bias)).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    c = f * c + i * g
    return o * c.tanh(), c, torch.cat([i, f, g, o], 1)


def _lstm_cell_backward(dh, dc, c, new_c, workspace, has_bias):
    i, f, g, o = workspace.chunk(4, 1)
    dh, dc = (torch.zeros_like(c) if each is None else each for each in (dh, dc))
    dc = dc + dh * o * (1 - new_c.tanh() ** 2)
    di, df, dg = dc * g * i * (1 - i), dc * c * f * (1 - f), dc * i * (1 - g**2)
    gates = torch.cat([di, df, dg, dh * new_c.tanh() * o * (1 - o)], 1)
    return gates, dc * f, gates.sum(0) if has_bias else None


def _gru_cell(from_x, from_h, h, x_bias=None, h_bias=None):
    xr, xi, xn = _biased(from_x, x_bias).chunk(3, 1)
    hr, hi, hn = _biased(from_h, h_bias).chunk(3, 1)
    r, i = (xr + hr).sigmoid(), (xi + hi).sigmoid()
    n = (xn + r * hn).tanh()
    return n + i * (h - n), torch.cat([r, i, n, h, hn], 1)


def _gru_cell_backward(d, workspace, has_bias):
    r, i, n, h, hn = workspace.chunk(5, 1)
    dn = d * (1 - i) * (1 - n**2)
    dr, di = dn * hn * r * (1 - r), d * (h - n) * i * (1 - i)
    d_from_x, d_from_h = torch.cat([dr, di, dn], 1), torch.cat([dr, di, dn * r], 1)
    of_biases = (each.sum(0) if has_bias else None for each in (d_from_x, d_from_h))
    return d_from_x, d_from_h, d * i, *of_biases


_OWN = {
    "_thnn_fused_lstm_cell": _lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": _lstm_cell_backward,
    "_thnn_fused_gru_cell": _gru_cell,
    "_thnn_fused_gru_cell_backward": _gru_cell_backward,
    "mm": _product(torch.ops.aten.mm.default),
    "addmm": _product(torch.ops.aten.addmm.default),
    "index.Tensor": _index,
    "_softmax": _softmax,
    "_softmax_backward_data": _softmax_backward,
}

# The stand-in has only cuDNN's RNNs, so convolutions must not reach the library.
_COMPOSITE = ("aten::copy_", "aten::convolution", "aten::convolution_backward")
_library = torch.library.Library("aten", "IMPL")
# A card's kernels still work in an atexit function, but torch would have removed these by then.
for _finalizer in list(weakref.finalize._registry):
    if (_finalizer.peek() or [None])[0] is _library:
        _finalizer.atexit = False
# Tensors that these kernels have touched need the GIL to be freed. Autograd's thread must get it
# before Python shuts down, or the process aborts.
atexit.register(time.sleep, 0.1)
with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # that kernels are being overridden
    for full_name in torch._C._dispatch_get_all_op_names():
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(full_name, "CUDA")
        replaced = full_name.startswith("aten::") and has_kernel and not _KEPT.match(full_name)
        if replaced or full_name in _COMPOSITE:
            name = full_name.removeprefix("aten::")
            base, _, overload = name.partition(".")
            operation = getattr(getattr(torch.ops.aten, base), overload or "default")
            _library.impl(name, _kernel(operation, _OWN.get(name, operation)), "CUDA")
