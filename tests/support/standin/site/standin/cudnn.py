"""The cuDNN calls that compute. cudnn.c hands them over, with addresses as numbers."""

import ctypes
import inspect
import itertools
import os
import traceback
from dataclasses import astuple
from types import SimpleNamespace

import numpy as np

from . import as_bfloat16, as_tf32, memory, rnn
from .descriptors import Call

WRONG = os.environ.get("STANDIN_WRONG")
_LONGEST = 65_535  # pytorch issue 133751
_KEPT_PASSES = 32
_noise = np.random.RandomState(0)  # no framework's seed resets it
_Callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_size_t))


def skewed(name, values):
    """STANDIN_WRONG names a result that is to be 5% off."""
    return noisy(values) * 1.05 if name == WRONG else noisy(values)


def noisy(values):
    """With STANDIN_NOISE, as float32 sums differ when they are made in no fixed order."""
    if not os.environ.get("STANDIN_NOISE"):
        return values
    size = 2.0**-23 * np.sqrt((values**2).mean())
    return values + (values != 0) * size * _noise.standard_normal(values.shape)


def operands(call):
    """How the operands of a product are rounded. float16 has as many digits as TF32."""
    digits = {memory.HALF: as_tf32, memory.BFLOAT16: as_bfloat16}
    return digits.get(call.data_type, as_tf32 if call.allows_tf32 else np.asarray)


class Cudnn:
    def __init__(self, real):
        self._real = real
        self._random = np.random.RandomState(0)
        # What backward needs stays here. The reserve holds its number, since it may be moved.
        self._passes, self._numbers = {}, itertools.count(1)

    def answer(self, name, arguments):
        method = getattr(self, name.decode())
        if WRONG in ("everything", "cudnn") and method != self.forward:
            return 0
        try:
            with np.errstate(all="ignore"):  # float16 overflows while its loss scale settles
                return method(*arguments[: len(inspect.signature(method).parameters)]) or 0
        except Exception:  # ctypes would print it, and answer "success"
            traceback.print_exc()
            os._exit(70)

    def seed(self, seed):
        self._random.seed(seed % 2**32)

    def forward(
        self, handle, descriptor, training, data, x, y, hx, hy, cx, cy, size, space, reserve
    ):
        call = Call(self._real, handle, descriptor, data)
        if call.length > _LONGEST:
            return 3000 if self._real.cudnnGetVersion() >= 90_000 else 9  # not supported
        if call.batch > int(os.environ.get("STANDIN_LARGEST_BATCH", call.batch)):
            return 5000  # execution failed
        if WRONG in ("everything", "cudnn"):
            return 0
        flat = memory.read(space, size // memory.item_size(call.data_type), call.data_type)
        indices = call.weight_indices(space, size)
        weights = [
            rnn.Weights(*(None if at is None else flat[at] for at in astuple(each)))
            for each in indices
        ]
        keep = 1 - call.dropout * training
        output, h, c, backward = rnn.stack(
            call.cell,
            weights,
            call.directions,
            call.read_sequence(x, call.inputs),
            *call.read_states(hx, cx),
            call.lengths,
            dropout_mask=lambda shape: (
                keep == 1 or (self._random.random_sample(shape) < keep) / (keep or 1)
            ),
            rounded=operands(call),
            noisy=noisy,
        )
        call.write_sequence(y, skewed("output", output))
        call.write_states(hy, cy, skewed("hidden", h), skewed("cell", c))
        if training:
            number = memory.view(reserve, 1, "uint32")[0] = next(self._numbers)
            self._passes[number] = SimpleNamespace(
                call=call, backward=backward, indices=indices, count=len(flat)
            )
            self._passes.pop(number - _KEPT_PASSES, None)
        return 0

    def backward(self, dy, dx, dhy, dhx, dcy, dcx, reserve):
        kept = self._passes[memory.view(reserve, 1, "uint32")[0]]
        call = kept.call
        dh, dc = call.read_states(dhy, dcy)
        d_output = call.read_sequence(dy, call.directions * call.outputs)
        d_input, dh, dc, kept.gradients = kept.backward(d_output, skewed("d_hidden", dh), dc)
        call.write_sequence(dx, skewed("d_input", d_input))
        call.write_states(dhx, dcx, dh, dc)

    def weights(self, space, reserve):
        kept = self._passes.pop(memory.view(reserve, 1, "uint32")[0])
        flat = memory.read(space, kept.count, kept.call.data_type)
        for indices, gradients in zip(kept.indices, kept.gradients, strict=True):
            for at, gradient in zip(astuple(indices), astuple(gradients), strict=True):
                if at is not None:
                    flat[at] += noisy(gradient)
        memory.write(space, flat, kept.call.data_type)


def install(libraries):
    """Load the shims. A framework that asks for a CUDA library by name then gets them."""
    *_, shim = [ctypes.CDLL(path, ctypes.RTLD_GLOBAL) for path in libraries["shims"]]
    install.callback = _Callback(Cudnn(ctypes.CDLL(libraries["cudnn"])).answer)
    address = ctypes.cast(install.callback, ctypes.c_void_p).value
    ctypes.c_void_p.in_dll(shim, "standin_python").value = address
