"""From a watched program's calls to model cases that make the same calls."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Any

from repro.cases.case import Case
from repro.cases.resolve import ModelSettings, plain_case
from repro.cases.vary import vary
from repro.cases.writer import matrix_text
from repro.common.errors import InputError
from repro.outcomes.vocabulary import Signature
from repro.records.journal import Attempt
from repro.watch.calls import layer_of
from repro.worker.frameworks import TRAITS
from repro.worker.job import Layer, Model
from repro.worker.protocol import TF_KERAS, Call

_HEALTHY_STEPS = 20
_CHECKED_SIZES = {"gpu": (1024, 256), "cpu": (32, 64)}  # rows and time steps
_MOST_SIZES = 8  # a layer with more becomes one case whose length changes
# For a size that only a compiled graph knew.
_ASSUMED_LENGTH, _ASSUMED_BATCH = 100, 32


def fatal_case(program: Case, failed: Attempt) -> Case:
    """The last call, or the whole compiled step if its calls feed each other."""
    if not (failed.watched and failed.last_call):
        raise InputError(
            f"{program.id} failed before any recurrent call, so there is none to rebuild"
        )
    if failed.phase == "check":
        return checked_case(program, failed.watched.in_flight)
    if "record" in failed.properties and failed.watched.chains:  # no call was fatal
        return checked_case(program, chains_to_check(failed.watched.chains)[0])
    # A case goes through cuDNN whole or not at all, and cuDNN's part is the suspect.
    step = [call for call in failed.watched.in_flight if call.cudnn] or failed.watched.in_flight
    last = failed.last_call if failed.last_call.cudnn == step[-1].cudnn else step[-1]
    chained = all(b.input_size == layers_of(a)[-1].width for a, b in pairwise(step))
    # A fault that took many steps to strike needs as many again.
    steps = max(3, 2 * (failed.steps + 1))
    return _case(program, "fatal-call", step if chained else [last], [last], steps)


def same_failure(failed: Attempt) -> Signature:
    """A model's phases are not a program's."""
    return Signature(
        failed.outcome,
        failed.cause,
        failed.ending,
        "check" if "record" in failed.properties else None,
        broken=failed.properties * (failed.phase == "check"),
    )


def chains_to_check(chains: Iterable[tuple[Call, ...]]) -> list[tuple[Call, ...]]:
    """One that trains stands for the same in inference. A case uses cuDNN wholly or not at all."""
    found: dict[object, tuple[Call, ...]] = {}
    for chain in sorted(chains, key=lambda each: (not each[0].training, -len(each))):
        parts = [tuple(calls) for used, calls in groupby(chain, lambda call: call.cudnn) if used]
        for each in [chain, *parts]:
            found.setdefault(tuple(replace(layer_of(call), training=True) for call in each), each)
    return list(found.values())


def checked_case(program: Case, chain: Sequence[Call]) -> Case:
    """Within sizes at which the check is quick."""
    first, (most_rows, most_steps) = chain[0], _CHECKED_SIZES[program.tier]
    rows, length = first.batch_size or _ASSUMED_BATCH, first.seq_length or _ASSUMED_LENGTH
    sized = replace(first, batch_size=min(rows, most_rows), seq_length=min(length, most_steps))
    return _case(program, "chain", chain, [sized], 2)


def matrix_of(program: Case, attempts: Sequence[Attempt]) -> str:
    """The fatal call if an attempt died, and otherwise every chain of calls."""
    if failed := next((each for each in attempts if each.failed and not each.broken), None):
        title, cases = "The last call of a watched program", [fatal_case(program, failed)]
    else:
        title, cases = "The calls of a watched program", []
        every = list(dict.fromkeys(call for each in attempts for call in each.calls))
        chains = [chain for each in attempts if each.watched for chain in each.watched.chains]
        for chain in {tuple(map(layer_of, chain)): chain for chain in chains}.values():
            calls = [call for call in every if layer_of(call) == layer_of(chain[0])] or [chain[0]]
            for sizes in [calls] if len(calls) > _MOST_SIZES else [[call] for call in calls]:
                name, steps = f"call-{len(cases) + 1}", max(_HEALTHY_STEPS, len(sizes))
                cases.append(_case(program, name, chain, sizes, steps))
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
    left_out = dict.fromkeys(
        f"this is left out: {each}" for c in calls for each in c.left_out if each != TF_KERAS
    )
    return [text for text, applies in said.items() if any(map(applies, calls))] + list(left_out)


def _case(
    program: Case, name: str, chain: Sequence[Call], sizes: Sequence[Call], steps: int
) -> Case:
    lengths = tuple(dict.fromkeys(call.seq_length or _ASSUMED_LENGTH for call in sizes))
    call = sizes[-1]
    layers: list[Layer] = []
    for each in chain:
        fits = not layers or layers[-1].width == each.input_size
        layers += [*[Layer("dense", each.input_size)] * (not fits), *layers_of(each)]
    is_masked = any(each.mask != "none" for each in chain)
    model = Model(
        layers=(*layers, Layer("dense", 1)),
        features=chain[0].input_size,
        loss_at_every_step=chain[-1].sequences and any(each.mask == "masked" for each in chain),
        seq_length=max(lengths),
        lengths=lengths if len(lengths) > 1 else (),
        batch_size=max(each.batch_size or _ASSUMED_BATCH for each in sizes),
        steps=steps,
    )
    plain = plain_case(ModelSettings(model=name), model, call.framework, program.tier)
    env = program.env | ({"TF_USE_LEGACY_KERAS": "1"} if TF_KERAS in call.left_out else {})
    axes: dict[str, Any] = {"inference": not call.training, "env": env, "pins": program.pins}
    if is_masked:
        axes["mask"] = "right"
    # On a CPU, float32 and the lack of cuDNN were no choice of the program's.
    if call.precision.endswith("16"):
        axes["precision"] = call.precision
        if "autocast" not in TRAITS[call.framework].lacks:
            axes["autocast"] = call.autocast
    elif call.device == "gpu" and call.precision != "tf32":
        axes["precision"] = "float32"
    if program.tier == "gpu" and not all(each.cudnn for each in chain):
        axes["cudnn"] = False
    case = vary(plain, **axes)
    if case.unsupported:
        raise InputError(f"the call cannot be rebuilt: {case.unsupported}")
    return case


def layers_of(call: Call) -> list[Layer]:
    """A stack that its framework cannot fuse was a stack of cells, one layer each."""
    fused = "num_layers" not in TRAITS[call.framework].lacks
    return [call.layer(call.num_layers)] if fused else [call.layer(1)] * call.num_layers


def _small_enough_for_a_cpu(model: Model) -> dict[str, Any]:
    return {"steps": 2, "batch_size": min(model.batch_size, 8)}
