"""Every verdict in words: of a run, a night's changes, a comparison, a fleet and the gate."""

from collections.abc import Mapping, Sequence
from typing import Any

from repro.analysis.rates import CONFIDENCE
from repro.common.wording import counted, duration, listed

NO_GPU, NO_CALL = "No GPU was tested", "No recurrent call was seen on the GPU"


def _sentences(*parts: str) -> str:
    return " ".join(f"{part.rstrip('.')}." for part in parts if part)


def _tally(counts: Mapping[Any, int], otherwise: str) -> str:
    return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count) or otherwise


def of_run(code: int, counts: Mapping[str, int], scope: str, is_running: bool) -> str:
    """`scope` says what it did not test."""
    if is_running and code == 5:
        return _sentences(f"It is still running: {_tally(counts, 'no case has started')}", scope)
    if code == 0 and not (counts["passed"] or counts["failed as expected"]):
        return _sentences("Nothing to run: earlier runs already meet --bound", scope)
    word = "FAILED" if code else "PASSED" if scope else "PASSED on the GPU"
    return _sentences(f"{word}: {_tally(counts, 'no case ran')}", scope)


def of_nothing(why: str | None) -> str:
    return f"NOTHING RAN: {why}. Check --matrix, -m, -k and `repro doctor`."


def of_night(counts: Mapping[str, int], stack: Sequence[str], ran: bool, is_first: bool) -> str:
    if not ran or is_first:
        return "This is its first run." if ran else "No case ran, so none changed."
    changed = f"The stack changed ({'; '.join(stack)})" if stack else "Same stack"
    return _sentences(_tally(counts, "No case changed"), changed)


def of_comparison(regression: bool, counts: Mapping[Any, int]) -> str:
    return f"{'REGRESSION' if regression else 'NO REGRESSION'}: {_tally(counts, 'no cases')}."


def of_fleet(green: int, machines: int) -> str:
    return f"{'NOT ' * (green < machines)}GREEN: {green} of {machines} machines are green."


def of_go(bound: int | None, ages: Mapping[str, float], scope: str, left_out: int) -> str:
    said = f"every case has shown {_claim(bound)}" if bound else "no case fails on this stack"
    if left_out:
        said = f"but for {counted(left_out, 'case')} left out, {said.replace('every', 'each')}"
    runs = [f"{name} ({duration(max(0, age))} ago)" for name, age in ages.items()]
    return _sentences(f"GO: {said}", scope, f"Latest run{'s' * (len(runs) > 1)}: {listed(runs)}")


def of_missing_steps(bound: int | None, missing: int, seconds: float | None, scope: str) -> str:
    steps = counted(missing, "more step") + (f", about {duration(seconds)}," if seconds else "")
    return _sentences(f"NOT ENOUGH EVIDENCE: {steps} for {_claim(bound)}", scope)


def of_objection(decision: str, about: str, reason: str, others: int, scope: str) -> str:
    said = ": ".join(filter(None, [decision.upper(), about, reason.rstrip(".")]))
    return _sentences(said + f", and {others:,} more" * bool(others), scope)


def _claim(bound: int | None) -> str:
    return f"fewer than 1 failure in {bound or 0:,} steps, at {CONFIDENCE:.0%}"
