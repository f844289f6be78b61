"""From a watched program's calls to model cases that make the same calls."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from repro.cases.case import Case
from repro.cases.resolve import ModelSettings, plain_case
from repro.cases.vary import vary
from repro.cases.writer import matrix_text
from repro.common.errors import InputError
from repro.outcomes.vocabulary import Signature
from repro.records.journal import Attempt
from repro.watch.calls import by_layer
from repro.worker.frameworks import TRAITS
from repro.worker.job import Layer, Model
from repro.worker.protocol import Call

_HEALTHY_STEPS = 20
_MOST_SIZES = 8  # a layer with more becomes one case whose length changes
# For a size that only a compiled graph knew.
_ASSUMED_LENGTH, _ASSUMED_BATCH = 100, 32


def fatal_case(program: Case, failed: Attempt) -> Case:
    """The last call, or the whole compiled step if its calls feed each other."""
    if not (failed.watched and failed.last_call):
        raise InputError(
            f"{program.id} failed before any recurrent call, so there is none to rebuild"
        )
    # A case goes through cuDNN whole or not at all, and cuDNN's part is the suspect.
    step = [call for call in failed.watched.in_flight if call.cudnn] or failed.watched.in_flight
    last = failed.last_call if failed.last_call.cudnn == step[-1].cudnn else step[-1]
    chained = all(b.input_size == layers_of(a)[-1].width for a, b in pairwise(step))
    # A fault that took many steps to strike needs as many again.
    steps = max(3, 2 * (failed.steps + 1))
    return _case(program, "fatal-call", step if chained else [last], [last], steps)


def same_failure(failed: Attempt) -> Signature:
    """A model's phases are not a program's."""
    return Signature(failed.outcome, failed.cause, failed.ending)


def matrix_of(program: Case, attempts: Sequence[Attempt]) -> str:
    """The fatal call if an attempt failed, and otherwise every call."""
    if failed := next((each for each in attempts if each.failed), None):
        title, cases = "The last call of a watched program", [fatal_case(program, failed)]
    else:
        title, cases = "The calls of a watched program", []
        for calls in by_layer(list(dict.fromkeys(c for each in attempts for c in each.calls))):
            for sizes in [calls] if len(calls) > _MOST_SIZES else [[call] for call in calls]:
                name = f"call-{len(cases) + 1}"
                cases.append(
                    _case(program, name, sizes[:1], sizes, max(_HEALTHY_STEPS, len(sizes)))
                )
    if not cases:
        raise InputError(f"{program.id} made no recurrent call, so there is none to write")
    return matrix_text(cases, title, _small_enough_for_a_cpu if program.tier == "gpu" else None)


def assumptions(calls: Sequence[Call]) -> list[str]:
    """Where a rebuilt case has to differ from these calls."""
    said = {
        f"length {_ASSUMED_LENGTH} is assumed: only the graph knew it": lambda c: not c.seq_length,
        f"batch {_ASSUMED_BATCH} is assumed: only the graph knew it": lambda c: not c.batch_size,
        "float64 becomes float32": lambda c: c.precision == "float64",
        "the activation becomes tanh": lambda c: c.activation not in ("tanh", "relu"),
        "the padding is taken to be on the right": lambda c: c.mask == "masked",
        "the initial state becomes a constant": lambda c: c.initial_state,
    }
    left_out = dict.fromkeys(f"this is left out: {each}" for c in calls for each in c.left_out)
    return [text for text, applies in said.items() if any(map(applies, calls))] + list(left_out)


def _case(
    program: Case, name: str, stack: Sequence[Call], sizes: Sequence[Call], steps: int
) -> Case:
    lengths = tuple(dict.fromkeys(call.seq_length or _ASSUMED_LENGTH for call in sizes))
    call = sizes[-1]
    model = Model(
        layers=(*(layer for each in stack for layer in layers_of(each)), Layer("dense", 1)),
        features=stack[0].input_size,
        seq_length=max(lengths),
        lengths=lengths if len(lengths) > 1 else (),
        batch_size=max(each.batch_size or _ASSUMED_BATCH for each in sizes),
        steps=steps,
    )
    plain = plain_case(ModelSettings(model=name), model, call.framework, program.tier)
    axes: dict[str, Any] = {"inference": not call.training, "env": program.env}
    axes["pins"] = program.pins
    if call.mask != "none":
        axes["mask"] = "right"
    # On a CPU, float32 and the lack of cuDNN were no choice of the program's.
    if call.precision.endswith("16"):
        axes["precision"] = call.precision
        if "autocast" not in TRAITS[call.framework].lacks:
            axes["autocast"] = call.autocast
    elif call.device == "gpu" and call.precision != "tf32":
        axes["precision"] = "float32"
    if call.device == "gpu" and not call.cudnn:
        axes["cudnn"] = False
    case = vary(plain, **axes)
    if case.unsupported:
        raise InputError(f"the call cannot be rebuilt: {case.unsupported}")
    return case


def layers_of(call: Call) -> list[Layer]:
    """A stack that its framework cannot fuse was a stack of cells, one layer each."""
    fused = "num_layers" not in TRAITS[call.framework].lacks
    layer = Layer(
        call.cell,
        units=call.units,
        bidirectional=call.directions == 2,
        activation="relu" if call.activation == "relu" else "tanh",
        num_layers=call.num_layers if fused else 1,
        dropout=call.dropout if call.dropout < 1 else 0.0,
        projection=call.projection,
        bias=call.bias,
        recurrent_dropout=call.recurrent_dropout if call.recurrent_dropout < 1 else 0.0,
        stateful=call.stateful,
        initial_state=call.initial_state and not call.stateful,
    )
    return [layer] * (1 if fused else call.num_layers)


def _small_enough_for_a_cpu(model: Model) -> dict[str, Any]:
    return {"steps": 2, "batch_size": min(model.batch_size, 8)}
