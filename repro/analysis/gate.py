"""May this stack be rolled out? Go, no-go, or not enough evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from repro.analysis.fleet import Box, Fleet
from repro.analysis.history import stacks_of
from repro.analysis.ledger import Tally
from repro.analysis.rates import CONFIDENCE, shown_bound, steps_needed
from repro.analysis.verdict import verdict
from repro.records import Attempt, Stack
from repro.wording import counted, duration, listed

Decision = Literal["no-go", "not enough evidence", "go"]
EXIT_CODES: dict[Decision, int] = {"no-go": 1, "not enough evidence": 5, "go": 0}  # worst first
_TONIGHT = "it failed: "


class Objection(msgspec.Struct, frozen=True, kw_only=True):
    decision: Decision
    box: str
    case: str | None = None
    stack: str | None = None
    reason: str
    missing_steps: int = 0
    seconds: float | None = None  # that those would take


class Row(msgspec.Struct, frozen=True, kw_only=True):
    """One box on one stack."""

    box: str
    stack: str = ""
    decision: Decision
    verdict: str  # the same, or in a word why
    bound: int | None = None  # fewer than one step in so many fails, in its least tested case
    age_seconds: float | None = None
    run: str | None = None


class Gate(msgspec.Struct, frozen=True, kw_only=True):
    decision: Decision
    exit_code: int
    headline: str
    bound: int | None
    missing_steps: int
    seconds: float | None
    objections: list[Objection]
    caveats: list[str]
    rows: list[Row]


@dataclass(frozen=True)
class Demands:
    now: float
    bound: int | None = None
    max_age: float | None = None


def gate(fleet: Fleet, demands: Demands) -> Gate:
    objections = [
        Objection(decision="not enough evidence", box=name, reason=why)
        for name, why in fleet.silent.items()
    ]
    rows = [Row(box=each.box, decision=each.decision, verdict="silent") for each in objections]
    for box in fleet.boxes:
        objections += (own := list(_objections(box, demands)))
        rows += _rows(box, own, demands)
    # A box that failed tonight goes before one that only shares its stack.
    objections.sort(key=lambda o: (list(EXIT_CODES).index(o.decision), _TONIGHT not in o.reason))
    decision = _worst(objections)
    # Boxes with one stack lack the same steps, and any of them can make those.
    lacking = {(o.case, o.stack): o for o in objections if o.missing_steps}.values()
    missing = sum(each.missing_steps for each in lacking)
    seconds = (
        sum(each.seconds or 0 for each in lacking) if all(o.seconds for o in lacking) else None
    )
    return Gate(
        decision=decision,
        exit_code=EXIT_CODES[decision],
        headline=_headline(fleet, demands, objections, missing, seconds),
        bound=demands.bound,
        missing_steps=missing,
        seconds=seconds,
        objections=objections,
        caveats=list(dict.fromkeys(_caveats(fleet, decision == "go" and not demands.bound))),
        rows=sorted(rows, key=lambda row: row.box),
    )


def _worst(objections: Sequence[Objection]) -> Decision:
    return min((each.decision for each in objections), key=list(EXIT_CODES).index, default="go")


def _objections(box: Box, demands: Demands) -> Iterator[Objection]:
    run, result = box.run, verdict(box.run)
    doubt: Decision = "not enough evidence"
    reasons = [result.headline] if result.exit_code == 5 or not run.attempts else result.problems
    if _is_stale(box, demands):
        age = duration(demands.now - run.header.started)
        reasons = [*reasons, f"its latest run began {age} ago (see --max-age)"]
    if box.history.unreadable:  # which may have held a failure
        reasons = [*reasons, *box.history.unreadable]
    for reason in reasons:
        yield Objection(
            decision="no-go" if run.retired_a_gpu else doubt, box=box.name, reason=reason
        )
    for key, attempts in run.by_key().items():
        if demands.bound and attempts[0].excuse == "not-installed":
            yield Objection(decision=doubt, box=box.name, case=key, reason=str(attempts[0].reason))
        for stack in stacks_of(attempts):
            tally = box.history.ledger.on(run.cases[attempts[0].case], [stack])
            own = [attempt for attempt in attempts if attempt.stack == stack]
            if found := _against(own, tally, demands.bound):
                yield msgspec.structs.replace(found, box=box.name, case=key, stack=str(stack))
    for case, fault in box.history.left_out.items():
        if fault.skipped:
            reason = f"it failed in {fault.run}, and this run left it out"
            yield Objection(decision="no-go", box=box.name, case=case, reason=reason)


def _against(attempts: Sequence[Attempt], tally: Tally, bound: int | None) -> Objection | None:
    """Of one case on one stack."""

    def no_go(reason: str) -> Objection:
        return Objection(decision="no-go", box="", reason=reason)

    failures = [attempt for attempt in attempts if attempt.failed]
    if failed := [each for each in failures if each.fails_run]:
        return no_go(f"{_TONIGHT}{failed[0].signature}")
    # What tonight's baseline or `expect` excuses, it excuses on earlier nights too.
    for signature, where in reversed(tally.faults):
        if not any(each.is_among([signature]) for each in failures):
            return no_go(f"it failed on this stack in {where}")
    if _is_refusal(attempts) or not bound:
        return None
    if tally.failed.failures:
        return no_go("it has failed on this stack, and an excuse is no bound")
    if (missing := steps_needed(bound) - tally.passed_steps) <= 0:
        return None
    reason, seconds = f"{counted(missing, 'step')} to go", None
    if tally.passed_steps:
        seconds = missing * tally.passed_seconds / tally.passed_steps
    else:
        reason += "; none was counted, so give it a `progress` pattern"
    return Objection(
        decision="not enough evidence",
        box="",
        reason=reason,
        missing_steps=missing,
        seconds=seconds,
    )


def _is_refusal(attempts: Sequence[Attempt]) -> bool:
    """A case that is meant to end in an error, as under a memory cap, has no rate to show."""
    return all((each.excuse, each.outcome) == ("expected", "error") for each in attempts)


def _is_stale(box: Box, demands: Demands) -> bool:
    return demands.max_age is not None and demands.now - box.run.header.started > demands.max_age


def _rows(box: Box, objections: Sequence[Objection], demands: Demands) -> Iterator[Row]:
    tested: dict[tuple[str, str], list[int]] = {}
    places: dict[tuple[str, str], set[str]] = {}
    for key, attempts in box.run.by_key().items():
        for stack in stacks_of(attempts):
            place = _name(box, stack), str(stack)
            places.setdefault(place, set()).add(key)
            shown = box.history.ledger.on(box.run.cases[attempts[0].case], [stack]).exposure
            bounds = tested.setdefault(place, [])
            bounds += [] if _is_refusal(attempts) else [shown_bound(shown.failures, shown.steps)]
    for (name, stack_name), keys in (places or {(box.name, ""): set()}).items():
        own = [o for o in objections if not o.stack or (o.stack == stack_name and o.case in keys)]
        decision, word = _worst(own), "passed"
        if decision == "no-go":
            word = "failed"
        elif own:
            short = "too few steps" if all(each.missing_steps for each in own) else "incomplete"
            word = "stale" if _is_stale(box, demands) else short
        yield Row(
            box=name,
            stack=stack_name,
            decision=decision,
            verdict=word,
            bound=min(tested.get((name, stack_name), []), default=None),
            age_seconds=demands.now - box.run.header.started,
            run=box.run.name,
        )


def _name(box: Box, stack: Stack) -> str:
    return stack.host if stack.host and len(box.run.hosts) > 1 else box.name


def _headline(
    fleet: Fleet, demands: Demands, objections: list[Objection], missing: int, seconds: float | None
) -> str:
    tiers = {case.tier for box in fleet.boxes for case in box.run.cases.values()}
    scope = "" if "gpu" in tiers or not tiers else " No GPU was tested."
    claim = f"fewer than 1 failure in {demands.bound or 0:,} steps, at {CONFIDENCE:.0%}"
    if not objections:
        if demands.bound:
            return f"GO: every case has shown {claim}.{scope}"
        return f"GO: no case of the latest run fails on this stack.{scope}"
    first = objections[0]
    if missing and all(each.missing_steps for each in objections):
        time = f", about {duration(seconds)}," if seconds else ""
        return f"NOT ENOUGH EVIDENCE: {counted(missing, 'more step')}{time} for {claim}.{scope}"
    others = sum(each.decision == first.decision for each in objections) - 1
    subject = " on ".join(filter(None, [first.case, "" if fleet.is_one_run else first.box]))
    more = f", and {others:,} more" if others else ""
    said = f"{subject}: {first.reason}" if subject else first.reason
    return f"{first.decision.upper()}: {said.rstrip('.')}{more}.{scope}"


def _caveats(fleet: Fleet, unbounded_go: bool) -> Iterator[str]:
    if unbounded_go:
        yield "A short run passes too. To demand enough steps, add --bound STEPS."
    judged = {host for box in fleet.boxes for host in box.run.hosts}
    for box in fleet.boxes:
        if box.run.is_partial:
            yield f"{box.name} ran only part of its matrix."
        if beside := [case for case, fault in box.history.left_out.items() if not fault.skipped]:
            yield (
                f"Failed earlier on {box.name}, and not judged, since the latest run lacks it "
                f"or has altered it: {listed(beside, 3)}"
            )
        if others := sorted({host for past in box.history.runs for host in past.hosts} - judged)[
            :5
        ]:
            yield f"Runs of {', '.join(others)} are only history. Give each box its own folder."
        if excused := {a.key for a in box.run.attempts if a.failed and a.excuse}:
            yield f"{counted(len(excused), 'case')} on {box.name} failed with an excuse."
