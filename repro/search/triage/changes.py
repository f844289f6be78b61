"""The changes of changes.toml that apply to a case, each as a case of its own."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from repro.analysis.worth import has_versions
from repro.cases.axes import AXES
from repro.cases.case import Case, Command
from repro.cases.vary import vary
from repro.common.errors import InputError
from repro.common.versions import as_pins, by_name
from repro.diagnosis.known_faults import known_faults
from repro.gpu.messages import Gpu
from repro.outcomes.vocabulary import DEFAULT_FRAMEWORKS, Cause
from repro.records.journal import Attempt
from repro.worker.frameworks import TRAITS

_WITH_AUTOCAST = ("precision", "framework")


class Change(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    key: str
    values: list[Any] = []
    shares: list[float] = []
    gpu: bool = False
    likely_for: list[Cause] = []
    env: dict[str, str] | None = None
    hook: bool = False
    drawback: int = 0
    lines: list[str] = []


@dataclass(frozen=True)
class Variant:
    """A change with one value."""

    change: Change
    value: Any
    case: Case
    share: float = 1.0  # of the unchanged case's work in a step
    card: str | None = None  # where that is the change
    spawned: bool = False
    is_fix: bool = False  # of a known fault


@cache
def changes() -> dict[str, Change]:
    data = Path(__file__).with_name("changes.toml").read_bytes()
    table = msgspec.toml.decode(data, type=dict[str, list[Change]])
    return {change.key: change for change in table["changes"]}


def known_fixes(failure: Attempt) -> list[str]:
    """The pins of releases that lack the known faults that it resembles."""
    faults = filter(None, map(known_faults().get, failure.explained_by or failure.known_faults))
    pins = dict.fromkeys(fault.good for fault in faults if fault.good)
    return [pin for pin in pins if not has_versions(failure.stack, by_name([pin]))][:2]


def variants(
    case: Case, failure: Attempt, other_cards: Sequence[Gpu], pins: Sequence[str] = ()
) -> list[list[Variant]]:
    """For each change that applies, the likeliest first, the values to try in turn."""
    found = []
    order = sorted(
        changes().values(), key=lambda c: (c.drawback > 3, failure.cause not in c.likely_for)
    )
    for change in order:
        if change.gpu and case.tier != "gpu":
            continue
        if change.key in ("cudnn", "tier") and failure.outcome == "fallback":
            continue  # asking for less would pass, and show nothing
        if change.key == "card" and not case.takes_every_gpu:
            # One of the same model tells most about this one.
            cards = sorted(other_cards, key=lambda gpu: gpu.name != failure.stack.gpu)[:1]
            elsewhere = vary(case, name=f"{case.name}-other-card")
            found.append([Variant(change, g.uuid, elsewhere, card=g.uuid) for g in cards])
        elif change.key == "card":
            continue  # it ran on all of them
        elif change.key == "gpus":
            if isinstance(case.job, Command) and case.takes_every_gpu and other_cards:
                alone = replace(case, job=replace(case.job, gpus="one"))
                found.append([Variant(change, "one", vary(alone, name=f"{case.name}-one-card"))])
        elif change.key == "with":
            for pin in pins:
                pinned = vary(case, pins=as_pins(by_name([*case.pins, pin])))
                is_fix = pin in known_fixes(failure)
                found.insert(
                    0 if is_fix else len(found), [Variant(change, pin, pinned, is_fix=is_fix)]
                )
        elif not case.training:
            found.append(list(_of_program(case, change, failure)))
        elif change.shares:
            found.append(list(_smaller(case, change)))
        else:
            found.append(list(_of_model(case, change, failure))[:1])
    return [values for values in found if values]


def _of_program(case: Case, change: Change, failure: Attempt) -> Iterator[Variant]:
    watched, calls = failure.watched, failure.calls
    framework = watched.framework if watched else None
    applies = {
        "cudnn": any(call.cudnn for call in calls),
        "precision": case.tier == "gpu"
        and (not calls or any(c.precision == "tf32" for c in calls)),
        "memory_growth": not framework or "memory_growth" not in TRAITS[framework].lacks,
    }
    if not change.env or (change.hook and not (watched and watched.framework)):
        return
    if applies.get(change.key, True) and _differs(change.env, case, failure):
        yield Variant(change, change.values[0], vary(case, env=case.env | change.env))


def _differs(env: dict[str, str], case: Case, failure: Attempt) -> bool:
    return not env.items() <= (failure.stack.settings | case.env).items()


def _smaller(case: Case, change: Change) -> Iterator[Variant]:
    assert case.training
    now = AXES[change.key].read(case.training)
    for value in dict.fromkeys(max(1, int(now * share)) for share in change.shares):
        sizes = [min(layer.units, value) for layer in case.training.model.recurrent]
        with contextlib.suppress(InputError):
            varied = vary(case, **{change.key: sizes if change.key == "units" else value})
            if value < now:
                yield Variant(change, value, varied, share=value / now)


def _of_model(case: Case, change: Change, failure: Attempt) -> Iterator[Variant]:
    assert case.training
    values: list[Any] = DEFAULT_FRAMEWORKS if change.key == "framework" else change.values
    for value in values:
        if change.key == "isolation":
            if failure.isolation == "fork":
                yield Variant(change, value, vary(case, name=f"{case.name}-spawn"), spawned=True)
        elif change.key == "env":
            if _differs(value, case, failure):
                yield Variant(change, value, vary(case, env=case.env | value))
        elif change.key == "tier":
            precision = case.training.precision.replace("tf32", "float32")
            memory = {"memory_limit_gib": None, "memory_fraction": None, "memory_growth": False}
            yield Variant(change, value, vary(case, tier=value, precision=precision, **memory))
        elif AXES[change.key].read(case.training) != value:
            with contextlib.suppress(InputError):
                # Autocast is torch's way to a half precision, and goes with either.
                changed: dict[str, object] = {change.key: value}
                if case.training.autocast is not None and change.key in _WITH_AUTOCAST:
                    changed["autocast"] = None
                varied = vary(case, **changed)
                assert varied.training
                # Losing or gaining cuDNN on the way would be a second change.
                alone = change.key == "cudnn" or varied.training.cudnn == case.training.cudnn
                if (alone or case.tier == "cpu") and not varied.unsupported:
                    yield Variant(change, value, varied)
