"""Check each recurrent layer, at the case's full shape, against the reference and itself.

Layers get seeded weights and inputs of order one, not the trained ones. Those can be so small
that errors hide, or so large that rounding is amplified into a false alarm.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Iterator

import numpy as np

from ..protocol import GATES, Stop
from ..training.data import row_lengths
from .reference import reference

if TYPE_CHECKING:
    from ..frameworks.interface import AnySeededLayer, Array, Backend, Weights
    from ..protocol import Job, Layer
    from .reference import Answer

# Relative to the tensor's largest entry.
TOLERANCES = {
    "float32": {"output": 1e-4, "gradient": 1e-3},
    "tf32": {"output": 5e-3, "gradient": 1e-2},
    "float16": {"output": 2e-2, "gradient": 5e-2},
    "bfloat16": {"output": 8e-2, "gradient": 2e-1},
}


class Inputs:
    """A full batch of input. For a few of its rows, a cotangent for every output and state."""

    def __init__(self, job: Job, layer: Layer, width: int, random: np.random.RandomState) -> None:
        batch, length = job.model.batch_size, job.model.seq_length
        self.rows = sorted({0, batch - 1, int(random.randint(batch))})
        self.x = np.empty((batch, length, width), "float32")
        for row in self.x:
            row[:] = random.standard_normal(row.shape)
        self.lengths = None if job.mask == "none" else row_lengths(job, random)
        ends = np.full(batch, length) if self.lengths is None else self.lengths
        self.mask = np.arange(length) < ends[:, None]
        shape = (len(self.rows), length, layer.directions * layer.units)
        self.d_output = random.standard_normal(shape).astype("float32")
        self.d_output *= self.mask[self.rows, :, None]
        groups = layer.num_layers * layer.directions
        states = (len(self.rows), groups, layer.states, layer.units)
        self.d_states = random.standard_normal(states).astype("float32")


def check_model(backend: Backend, job: Job) -> dict[str, float]:
    """Raise on a wrong result. Return the worst errors, from which tolerances are calibrated."""
    random = np.random.RandomState(job.seed)
    worst: dict[str, float] = {}
    layers = [pair for pair in job.model.layers_with_inputs() if pair[0].is_recurrent]
    for number, (layer, width) in enumerate(layers, 1):
        name = f"recurrent layer {number}"
        for kind, error in _check_layer(backend, job, layer, width, random, name):
            worst[kind] = max(error, worst.get(kind, 0.0))
    return worst


def seeded_weights(layer: Layer, width: int, random: np.random.RandomState) -> Weights:
    units, gates = layer.units, GATES[layer.type] * layer.units
    bias_shape = (2, gates) if layer.type == "gru" else (gates,)
    weights = []
    for _ in range(layer.num_layers):
        for _ in range(layer.directions):
            kernel = random.standard_normal((width, gates)) / width**0.5
            # Of norm near one, so that rounding errors fade along the sequence.
            recurrent = random.standard_normal((units, gates)) / (units**0.5 + gates**0.5)
            bias = 0.2 * random.standard_normal(bias_shape)
            if layer.activation == "relu":
                recurrent /= 2  # nothing else bounds the state
            weights.append([weight.astype("float32") for weight in (kernel, recurrent, bias)])
        width = layer.directions * units
    return weights


def _check_layer(
    backend: Backend, job: Job, layer: Layer, width: int, random: np.random.RandomState, name: str
) -> Iterator[tuple[str, float]]:
    weights = seeded_weights(layer, width, random)
    inputs = Inputs(job, layer, width, random)
    rows, mask = inputs.rows, inputs.mask[inputs.rows]
    expected = reference(
        layer, weights, inputs.x[rows], mask.sum(1), inputs.d_output, inputs.d_states
    )
    # Rounding can put a value on the other side of relu's kink, which rightly changes gradients.
    smooth = layer.activation != "relu"

    # TF32's wide tolerance could hide a fault, so it is checked with TF32 off as well.
    precisions = ["float32", "tf32"] if job.precision == "tf32" else [job.precision]
    for precision in precisions:
        backend.allow_tf32(precision == "tf32")
        seeded = backend.SeededLayer(job, replace(layer, dropout=0.0), weights)
        first = _run(seeded, job, inputs)
        got = first._replace(output=first.output[rows], states=first.states[rows])
        where = f"{name} differs from the float64 reference in {precision}"
        yield from _compare(got, expected, precision, where, rows, rows, gradients=smooth)

    if layer.dropout:
        seeded = backend.SeededLayer(job, layer, weights)
        first = _run(seeded, job, inputs)
    every_row = list(range(len(inputs.x)))
    for repeat in range(2, job.check_repeats + 1):
        where = f"{name} differs between runs 1 and {repeat} of the same input"
        for kind, error in _compare(
            _run(seeded, job, inputs), first, precision, where, every_row, rows, gradients=True
        ):
            yield "repeated " + kind, error


def _run(seeded: AnySeededLayer, job: Job, inputs: Inputs) -> Answer:
    answer, proof = seeded.run(inputs)
    doubt = proof.doubt(job.tier, job.cudnn)
    if doubt:
        raise Stop("fallback", f"in the check, {doubt}")
    if inputs.lengths is None:
        return answer
    # Frameworks pad differently.
    return answer._replace(output=np.where(inputs.mask[:, :, None], answer.output, 0))


def _compare(
    got: Answer,
    expected: Answer,
    precision: str,
    where: str,
    output_rows: list[int],
    gradient_rows: list[int],
    gradients: bool,
) -> Iterator[tuple[str, float]]:
    def require(
        name: str, ours: Array, theirs: Array, rows: list[int] | None, axis: str
    ) -> tuple[str, float]:
        kind = "gradient" if "gradient" in name else "output"
        tolerance = TOLERANCES[precision][kind]
        error, index = _worst(ours, theirs.reshape(ours.shape))
        if not error <= tolerance:
            at = f"row {rows[index[0]]}, {axis} {index[1]}, unit {index[2]}" if rows else index
            raise Stop(
                "wrong-result",
                f"{where}: {name} at {at} is off by {error:.2g} of the largest entry "
                f"(tolerance {tolerance:g})",
            )
        return f"{precision} {kind}", error

    yield require("output", got.output, expected.output, output_rows, "time step")
    for index, state in enumerate(["hidden", "cell"][: got.states.shape[2]]):
        ours, theirs = got.states[:, :, index], expected.states[:, :, index]
        yield require(f"final {state} state", ours, theirs, output_rows, "layer and direction")
    if gradients:
        ours, theirs = got.input_gradient, expected.input_gradient
        yield require("input gradient", ours, theirs, gradient_rows, "time step")
        for group, pair in enumerate(zip(got.weight_gradients, expected.weight_gradients)):
            for name, ours, theirs in zip(("kernel", "recurrent kernel", "bias"), *pair):
                yield require(f"gradient of {name} {group}", np.atleast_2d(ours), theirs, None, "")


def _worst(got: Array, expected: Array) -> tuple[float, list[int]]:
    """Row by row, since a full output can take gigabytes. NaN counts as the worst."""
    row = int(np.argmax([np.abs(a - b).max() for a, b in zip(got, expected)]))
    difference = np.abs(got[row] - expected[row])
    index = np.unravel_index(np.argmax(difference), difference.shape)
    scale = max(float(expected.max()), -float(expected.min())) or 1.0
    return float(difference[index]) / scale, [row, *map(int, index)]
