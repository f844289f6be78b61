"""What the failing cases of a model have in common, and the passing ones lack."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from repro.cases.axes import AXES
from repro.cases.case import Case
from repro.common.wording import counted
from repro.store.run import Run

Traits = dict[str, Any]


def patterns(run: Run) -> list[str]:
    failing: dict[str, list[Traits]] = defaultdict(list)
    passing: dict[str, list[Traits]] = defaultdict(list)
    for attempts in run.by_key().values():
        case, host = run.cases[attempts[0].case], attempts[0].host
        if any(attempt.failed and attempt.fails_run for attempt in attempts):
            failing[case.name].append(_traits(case, host))
        elif all(attempt.outcome == "passed" for attempt in attempts):
            passing[case.name].append(_traits(case, host))
    return [
        f"{name} fails in {len(bad)} of {counted(len(bad) + len(passing[name]), 'case')}: "
        + ("; ".join(_shared(bad, passing[name])) or "no setting sets them apart")
        for name, bad in failing.items()
        if len(bad) > 1
    ]


def _traits(case: Case, host: str | None) -> Traits:
    env = " ".join(f"{key}={value}" for key, value in case.env.items())
    traits: Traits = {"host": host, "variables": env or "unset"}
    traits["release"] = " ".join(case.pins) or "as installed"
    if case.training and not case.law:
        traits |= {a.noun: _plain(a.read(case.training)) for a in AXES.values() if a.noun}
    return traits


def _plain(value: object) -> object:
    """Counts and words stay. Anything else is on or off."""
    if isinstance(value, int | str) and not isinstance(value, bool):
        return value
    return "on" if value else "off"


def _shared(bad: list[Traits], good: list[Traits]) -> Iterator[str]:
    if len({traits.get("framework") for traits in bad}) > 1:
        yield "both frameworks"
    if not good:
        yield "in every case that ran"
    # Most telling first. A trait is named only if it clears a passing case that no other has.
    remaining = list(good)
    candidates = [found for name in bad[0] for found in _candidates(name, bad, good)]
    for text, cleared in sorted(candidates, key=lambda found: -len(found[1])):
        if any(traits in remaining for traits in cleared):
            remaining = [traits for traits in remaining if traits not in cleared]
            yield text


def _candidates(
    name: str, bad: list[Traits], good: list[Traits]
) -> Iterator[tuple[str, list[Traits]]]:
    """Statements that hold for every failing case, each with the passing cases it rules out."""
    values = {traits.get(name) for traits in bad}
    good = [traits for traits in good if name in traits]
    if all(isinstance(value, int) for value in values):
        low, high = min(traits[name] for traits in bad), max(traits[name] for traits in bad)
        yield f"only at {name} {low:,} and above", [each for each in good if each[name] < low]
        yield f"only at {name} {high:,} and below", [each for each in good if each[name] > high]
    elif len(values) == 1:
        value = bad[0][name]
        text = {"framework": f"only in {value}", "host": f"only on {value}"}
        others = [traits for traits in good if traits[name] != value]
        yield text.get(name, f"only with {name} {value}"), others
