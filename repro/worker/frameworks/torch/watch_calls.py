"""Describe a call from shapes and settings alone, all of which are known without the card."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import torch

from ...job import Cell
from ...protocol import Call
from ...watch import tell

_CELLS: dict[str, Cell] = {"lstm": "lstm", "gru": "gru", "rnn_tanh": "rnn", "rnn_relu": "rnn"}
FUNCTIONS = [*_CELLS, *(f"{name}_cell" for name in _CELLS)]


def describe(name: str, arguments: tuple[Any, ...]) -> tuple[Call, bytes, bytes, int, Any]:
    """The call, the lines that tell of its two passes, a number for its layer, and its weights."""
    weights: Any
    x, state, packed = arguments[0], arguments[1], False
    if name.endswith("_cell"):
        length, batch, weights = 1, x.shape[0], arguments[2:4]
        settings = arguments[4] is not None, 1, 0.0, True, False
    elif isinstance(arguments[3], (list, tuple)):  # the weights come one place later
        state, weights, settings, packed = arguments[2], arguments[3], arguments[4:], True
        length, batch = len(arguments[1]), int(arguments[1][0])  # which torch keeps on the CPU
    else:
        shape, weights, settings = x.shape, arguments[2], arguments[3:8]
        length, batch = (shape[1], shape[0]) if arguments[8] else shape[:2]
    hidden, cell = state if name.startswith("lstm") else (state, state)
    widths = x.shape[-1], cell.shape[-1], hidden.shape[-1]
    path = _path(x, name) if x.is_cuda else _path_on_cpu(x)
    stored = [id(weight) for weight in weights if weight.is_leaf]
    modes, layer = (torch.is_grad_enabled(), len(stored) < len(weights)), sum(stored[:1])
    sizes = length, batch, layer
    made = _described(name, sizes, widths, settings, packed, x.is_cuda, path, modes, x.dtype)
    return (*made, layer, weights)


@functools.lru_cache(maxsize=256)  # making and encoding a Call would be most of the hook's time
def _described(
    name: str,
    sizes: tuple[int, int, int],  # and the layer's number
    widths: tuple[int, int, int],
    settings: tuple[Any, ...],
    packed: bool,
    on_gpu: bool,
    path: tuple[Any, str | None],
    modes: tuple[bool, bool],
    dtype: Any,
) -> tuple[Call, bytes, bytes]:
    bias, layers, dropout, train, bidirectional = settings
    has_gradients, has_computed_weights = modes
    precision = str(path[0]).rpartition(".")[2]
    left_out = {
        "weights that are computed, as by weight_norm": has_computed_weights,
        "that it was a call of a cell": name.endswith("_cell"),
    }
    call = Call(
        framework="torch",
        cell=_CELLS[name.replace("_cell", "")],
        num_layers=layers,
        input_size=widths[0],
        units=widths[1],
        directions=2 if bidirectional else 1,
        seq_length=sizes[0],
        batch_size=sizes[1],
        precision=precision,
        mask="packed" if packed else "none",
        training=train and has_gradients,
        device="gpu" if on_gpu else "cpu",
        cudnn=not path[1],
        why_not=path[1],
        activation="relu" if name.startswith("rnn_relu") else "tanh",
        dropout=dropout if layers > 1 else 0.0,
        projection=widths[2] if widths[2] != widths[1] else None,
        bias=bias,
        autocast=precision.endswith("16") and not str(dtype).endswith(precision),
        left_out=tuple(what for what, applies in left_out.items() if applies),
    )
    in_eval = replace(call, left_out=(*call.left_out, "a backward pass in eval mode"))
    return (
        call,
        tell.calling_line((call,), False, sizes[2]),
        tell.backward_line(call if train else in_eval),
    )


def _path_on_cpu(x: Any) -> tuple[Any, str]:
    if hasattr(torch, "get_autocast_dtype"):
        cast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
    else:
        cast = getattr(torch, "is_autocast_cpu_enabled", bool)() and torch.get_autocast_cpu_dtype()
    return cast if cast and x.dtype != torch.float64 else x.dtype, "it ran on the CPU"


def _path(x: Any, name: str) -> tuple[Any, str | None]:
    """On a GPU: its precision, and why cuDNN does not take it."""
    cudnn = torch.backends.cudnn
    if name.endswith("_cell"):
        return x.dtype, "torch's cells do not use it"
    if not cudnn.enabled:
        return x.dtype, "torch.backends.cudnn.enabled is False"
    if not cudnn.is_available():
        return x.dtype, "this build of torch has no cuDNN"
    if x.dtype != torch.float64 and getattr(torch, "is_autocast_enabled", bool)():
        return "float16", None  # whatever type autocast was given
    precision = getattr(getattr(cudnn, "rnn", None), "fp32_precision", None)
    tf32 = precision == "tf32" if precision else getattr(cudnn, "allow_tf32", False)
    return "tf32" if tf32 and x.dtype == torch.float32 else x.dtype, None
