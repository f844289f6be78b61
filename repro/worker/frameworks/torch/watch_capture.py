"""Under `--capture`: copy a call's tensors to the host, which also waits for the card."""

from __future__ import annotations

import functools
import threading
from dataclasses import replace
from typing import Any, Callable

import torch
from torch.nn.utils import rnn

from ...job import Array
from ...protocol import Call
from ...watch import capture, tell

_last_packed = threading.local()


def hook(uncompiled: Callable[..., Any]) -> None:
    around: Any
    for owner, name, around in [
        (torch.nn.functional, "embedding", _embedding),
        (rnn, "pack_padded_sequence", _pack),
    ]:
        function = getattr(owner, name)
        wrapped = functools.wraps(function)(
            uncompiled(functools.partial(around, function), function)
        )
        vars(wrapped)["__prepare_scriptable__"] = lambda function=function: function
        setattr(owner, name, wrapped)


def _embedding(function: Any, input: Any, weight: Any, *rest: Any, **named: Any) -> Any:
    with tell.Guard():
        if _is_real(input) and not tell.outer.in_layer:
            capture.require_indices(on_host(input), len(weight))
    return function(input, weight, *rest, **named)


def _pack(
    function: Any, input: Any, lengths: Any, batch_first: bool = False, *rest: Any, **named: Any
) -> Any:
    with tell.Guard():
        if _is_real(input):
            capture.require_lengths(on_host(torch.as_tensor(lengths)), input.shape[batch_first])
    _last_packed.value = packed = function(input, lengths, batch_first, *rest, **named)
    return packed


def _is_real(tensor: Any) -> bool:
    plain = type(tensor) is torch.Tensor and tensor.device.type != "meta"
    return plain and not torch._C._get_tracing_state()


def on_host(tensor: Any) -> Array:
    tensor = tensor.detach().cpu()
    return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy().copy()  # type: ignore[no-any-return]


class Tensors:
    """Of a whole layer's call: its arguments are those of `torch.lstm` and its like."""

    def __init__(self, call: Call, arguments: tuple[Any, ...]) -> None:
        packed = call.mask == "packed"
        self._sizes = arguments[1] if packed else None
        self._batch_first = not packed and arguments[8]
        x, state, weights = arguments[0], *arguments[1 + packed : 3 + packed]
        self.arrays = arrays = {"x": self.sequence(x)}
        self.rows = []
        if packed:
            arrays["lengths"] = on_host(rnn.pad_packed_sequence(self._packed(x))[1])
            last = getattr(_last_packed, "value", None)
            if last and last.batch_sizes is self._sizes and last.sorted_indices is not None:
                self.rows = last.sorted_indices.tolist()
        for number, each in enumerate(state if isinstance(state, (list, tuple)) else [state]):
            arrays[f"state_{number}"] = on_host(each.transpose(0, 1))
        arrays.update({f"weight_{number}": on_host(each) for number, each in enumerate(weights)})

    def _packed(self, data: Any) -> Any:
        return rnn.PackedSequence(data.detach(), self._sizes)

    def sequence(self, tensor: Any) -> Array:
        if self._sizes is not None:
            return on_host(rnn.pad_packed_sequence(self._packed(tensor.cpu()), True)[0])
        return on_host(tensor if self._batch_first else tensor.transpose(0, 1))


class Capture(Tensors):
    def __init__(self, call: Call, arguments: tuple[Any, ...]) -> None:
        super().__init__(call, arguments)
        at = 2 + (call.mask == "packed")
        x, weights, is_training = arguments[0], arguments[at], bool(arguments[at + 4])
        settings = {"dtype": str(weights[0].dtype).partition(".")[2], "train": is_training}
        call = replace(call, dropout=call.dropout * is_training, training=True)
        self._recording = capture.Recording(call, settings, self.arrays, self.rows)
        followed = [self._followed(f"weight_{n}", each) for n, each in enumerate(weights)]
        self.arguments = self._followed("x", x), *arguments[1:at], followed, *arguments[at + 1 :]

    def _followed(self, name: str, tensor: Any) -> Any:
        """A view has only this call's gradient. A weight that was computed for it has no other."""
        if not (tensor.requires_grad and torch.is_grad_enabled()):
            return tensor
        is_own = name == "x" or tensor.is_leaf
        tensor = tensor.view_as(tensor) if is_own else tensor

        def left(gradient: Any) -> None:
            with tell.Guard():
                if gradient is not None:
                    value = self.sequence(gradient) if name == "x" else on_host(gradient)
                    self._recording.left(name, value, is_own)

        tensor.register_hook(left)
        return tensor

    def returned(self, outputs: tuple[Any, ...], backward: bytes) -> None:
        self._recording.left("output", self.sequence(outputs[0]))
        thread = threading.get_ident()

        def arrived(number: int, gradient: Any) -> None:
            with tell.Guard():
                if gradient is not None:
                    tell.write(backward, thread)
                    of = on_host(gradient.transpose(0, 1)) if number else self.sequence(gradient)
                    self._recording.backward({f"gradient_{number}": of})

        for number, output in enumerate(outputs):
            if output.requires_grad:
                output.register_hook(functools.partial(arrived, number))
