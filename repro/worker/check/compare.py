"""Check each recurrent layer, at the case's full shape, against the reference and itself."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Iterator, Sequence

import numpy as np

from ..protocol import Stop
from .inputs import problems

if TYPE_CHECKING:
    from ..frameworks.interface import AnySeededLayer, Array, Backend, Weights
    from ..protocol import Job, Layer
    from .inputs import Inputs
    from .reference import Answer

# Relative to the tensor's largest entry.
TOLERANCES = {
    "float32": {"output": 1e-4, "gradient": 1e-3},
    "tf32": {"output": 5e-3, "gradient": 1e-2},
    "float16": {"output": 2e-2, "gradient": 5e-2},
    "bfloat16": {"output": 8e-2, "gradient": 2e-1},
}


def check_model(backend: Backend, job: Job, known: Sequence[Answer] = ()) -> dict[str, float]:
    """Raise on a wrong result. Return the worst errors, from which tolerances are calibrated.

    `known` holds the reference's answer for each layer, if those were worked out beforehand.
    """
    worst: dict[str, float] = {}
    for number, (layer, weights, inputs) in enumerate(problems(job)):
        expected = known[number] if known else inputs.expected(layer, weights)
        name = f"recurrent layer {number + 1}"
        for kind, error in _check_layer(backend, job, layer, weights, inputs, expected, name):
            worst[kind] = max(error, worst.get(kind, 0.0))
    return worst


def _check_layer(
    backend: Backend,
    job: Job,
    layer: Layer,
    weights: Weights,
    inputs: Inputs,
    expected: Answer,
    name: str,
) -> Iterator[tuple[str, float]]:
    rows = inputs.rows
    # Rounding can put a value on the other side of relu's kink, which rightly changes gradients.
    if layer.activation == "relu":
        expected = expected._replace(gradients=None)
    # Only the dropout inside a fused stack is cuDNN's.
    fused_dropout = layer.dropout if layer.num_layers > 1 else 0.0
    layer = replace(layer, dropout=0.0, recurrent_dropout=0.0, stateful=False)

    # TF32's wide tolerance could hide a fault, so it is checked with TF32 off as well.
    precisions = ["float32", "tf32"] if job.precision == "tf32" else [job.precision]
    for precision in precisions:
        backend.allow_tf32(precision == "tf32")
        seeded = backend.SeededLayer(job, layer, weights)
        first = _run(seeded, job, inputs)
        got = first._replace(
            output=first.output[rows], states=[state[rows] for state in first.states]
        )
        where = f"{name} differs from the float64 reference in {precision}"
        yield from _compare(got, expected, precision, where, rows, rows)

    if fused_dropout:
        seeded = backend.SeededLayer(job, replace(layer, dropout=fused_dropout), weights)
        first = _run(seeded, job, inputs)
    every_row = list(range(len(inputs.x)))
    for repeat in range(2, job.check_repeats + 1):
        where = f"{name} differs between runs 1 and {repeat} of the same input"
        for kind, error in _compare(
            _run(seeded, job, inputs), first, precision, where, every_row, rows
        ):
            yield "repeated " + kind, error


def _run(seeded: AnySeededLayer, job: Job, inputs: Inputs) -> Answer:
    answer, proof = seeded.run(inputs)
    doubt = proof.doubt(job)
    if doubt:
        raise Stop("fallback", f"in the check, {doubt}")
    if inputs.mask is None:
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
    names, place = ("hidden", "cell"), "layer and direction"
    for name, ours, theirs in zip(names, got.states, expected.states):
        yield require(f"final {name} state", ours, theirs, output_rows, place)
    if not (got.gradients and expected.gradients):
        return
    our, their = got.gradients, expected.gradients
    yield require("input gradient", our.input, their.input, gradient_rows, "time step")
    for name, ours, theirs in zip(names, our.initial_states, their.initial_states):
        yield require(f"gradient of the initial {name} state", ours, theirs, gradient_rows, place)
    for group, pair in enumerate(zip(our.weights, their.weights)):
        for name, ours, theirs in zip(("kernel", "recurrent kernel", "bias", "projection"), *pair):
            yield require(f"gradient of {name} {group}", np.atleast_2d(ours), theirs, None, "")


def _worst(got: Array, expected: Array) -> tuple[float, list[int]]:
    """Row by row, since a full output can take gigabytes. NaN counts as the worst."""
    row = int(np.argmax([np.abs(a - b).max() for a, b in zip(got, expected)]))
    difference = np.abs(got[row] - expected[row])
    index = np.unravel_index(np.argmax(difference), difference.shape)
    scale = max(float(expected.max()), -float(expected.min())) or 1.0
    return float(difference[index]) / scale, [row, *map(int, index)]
