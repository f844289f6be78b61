"""Make a program's own recurrent call again, on its own values, in the float64 reference."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ..check.reference import recurrent
from ..frameworks import builder_of
from ..frameworks.builder import numbered
from ..job import Array, Job, Model
from ..protocol import Call
from ..tolerance import BOUNDS, Rounding

_MARGIN = 10  # trained weights amplify rounding, and less evenly than the check's own do
_LARGEST = {"float16": 6e4}


def can_replay(call: Call) -> bool:
    is_plain = call.activation in ("tanh", "relu") and not call.changes_answers
    is_random = call.training and (call.dropout or call.recurrent_dropout)
    return is_plain and not is_random and (call.num_layers == 1 or call.framework == "torch")


class Replay:
    """`arrays` are as in a capture. Results are `output`, and the gradients `x` and `weight_N`."""

    def __init__(self, call: Call, arrays: dict[str, Array]) -> None:
        self._call, self._arrays, self._layer = call, arrays, call.layer(call.num_layers)
        model = Model((self._layer,), seq_length=1, features=call.input_size)
        self._builder = builder_of(Job(call.framework, model))
        self._precision = call.precision.replace("64", "32")
        x = arrays["x"]
        kept = np.arange(x.shape[1]) < arrays.get("lengths", np.full(len(x), np.inf))[:, None]
        self._mask = arrays.get("mask", kept).astype(bool)
        self._results = lru_cache(None)(self._worked_out)

    def overflows(self, name: str) -> bool:
        """Whether even the right value is too large for the call's precision."""
        right = self._results(None).get(name, np.zeros(1))
        return not np.abs(right).max() < _LARGEST.get(self._precision, 1e37)

    def error(self, name: str, got: Array) -> float | None:
        """As a share of the largest entry, if rounding cannot explain it."""
        right = self._results(None).get(name)
        if right is None:
            return None
        if right.shape != got.shape:
            return np.inf
        if name == "output" and got.ndim == 3:
            got = got * self._mask[:, :: -1 if self._layer.go_backwards else 1, None]
        is_gradient = name != "output"
        # One weight's gradient may cancel out, while its errors are as large as the others'.
        alike = [v for k, v in self._results(None).items() if k[0] == name[0]]
        scale = max(np.abs(right).max(), max(np.abs(each).max() for each in alike) / 10, 1e-30)
        error = float(np.abs(got - right).max() / scale)
        floor = BOUNDS["gradient" if is_gradient else "output"][self._precision][is_gradient]
        if error <= floor or (is_gradient and self._layer.activation == "relu"):
            return None
        usual = np.abs(self._results(self._precision)[name] - right).max() / scale
        return None if error <= floor + _MARGIN * usual else error

    def _worked_out(self, precision: str | None) -> dict[str, Array]:
        layer, arrays, builder = self._layer, self._arrays, self._builder
        own = [arrays[f"weight_{n}"] for n in range(len(numbered(arrays, "weight")))]
        shapes = [
            (len(self._mask), layer.num_layers * layer.directions, n) for n in layer.state_widths
        ]
        zeros = builder.own_states([np.zeros(shape) for shape in shapes])

        def states(kind: str, first: int) -> list[Array]:
            given = [arrays.get(f"{kind}_{n}", each) for n, each in enumerate(zeros, first)]
            return builder.reference_states(layer, given)

        weights = builder.reference_weights(layer, own)
        with np.errstate(all="ignore"):
            answer = recurrent(
                layer, weights, arrays["x"], self._mask, states("state", 0), Rounding(precision)
            )
            last = answer.states[0].reshape(len(self._mask), -1)
            results = {"output": answer.output if self._call.sequences else last}
            if not numbered(arrays, "gradient"):
                return results
            incoming, of_states = (
                arrays.get("gradient_0", 0 * results["output"]),
                states("gradient", 1),
            )
            if not self._call.sequences:
                of_states[0] = of_states[0] + incoming.reshape(shapes[0])
                incoming = 0 * answer.output
            results["x"], _, of_weights = answer.backward(incoming, of_states)
        gradients = builder.own_weights(layer, of_weights, gradient=True)
        return {**results, **{f"weight_{n}": each for n, each in enumerate(gradients)}}
