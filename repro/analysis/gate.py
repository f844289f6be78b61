"""May this stack be rolled out? Go, no-go, or not enough evidence."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import msgspec
from msgspec.structs import replace

from repro.analysis import headlines
from repro.analysis.evidence import Evidence, Fault, Shown, total
from repro.analysis.question import Asked, Subject, pose
from repro.analysis.rates import shown_bound, steps_needed
from repro.analysis.worth import NO_STEPS, OLDER, may_be_same_stack, stack_differences
from repro.common.wording import counted, duration, listed
from repro.records.journal import Stack

Decision = Literal["no-go", "not enough evidence", "go"]
EXIT_CODES: dict[Decision, int] = {"no-go": 1, "not enough evidence": 5, "go": 0}
# Why a row is not green, worst first.
Ground = Literal[
    "failed", "failed earlier", "silent", "still running", "stale", "incomplete", "too few steps"
]
_ORDER: list[Ground] = list(get_args(Ground))


class Objection(msgspec.Struct, frozen=True, kw_only=True):
    decision: Decision
    ground: Ground
    box: str  # the machine
    case: str | None = None
    stack: str | None = None
    reason: str
    missing_steps: int = 0
    seconds: float | None = None  # that those would take


class Row(msgspec.Struct, frozen=True, kw_only=True):
    """One machine on one stack."""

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
    question: str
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
    matrix: str | None = None
    fleet_max_age: float | None = None  # in place of `max_age`, if the machines' last runs differ


def decide(evidence: Evidence, demands: Demands) -> Gate:
    subjects = pose(evidence, demands.now, demands.matrix)
    several = len(evidence.places) > 1 or len(subjects) > 1
    one_run = len({run.name for each in subjects for run in each.runs[-1:]}) == 1
    max_age = demands.max_age or (demands.fleet_max_age if several and not one_run else None)
    silent = [
        _objection("silent", why.removeprefix(f"{name}: "), box=name)
        for name, why in evidence.silent().items()
    ]
    if not (subjects or silent):
        silent = [_objection("silent", f"no run of {demands.matrix or 'a matrix'} is here")]
    doubts = [_objection("incomplete", why) for why in evidence.doubts]
    rows = [Row(box=each.box, decision=each.decision, verdict="silent") for each in silent]
    objections = [*silent, *doubts]
    for subject in subjects:
        own = list(_of_machine(subject, demands.now, max_age))
        by_stack = _of_cases(subject, evidence, demands.bound)
        objections += own + [each for found, _ in by_stack.values() for each in found]
        unplaced = by_stack.pop("", ([], []))[0]
        for stack, (found, bounds) in (by_stack or {"": ([], [])}).items():
            row = _row(subject, [*doubts, *own, *unplaced, *found], demands.now)
            rows.append(replace(row, stack=stack, bound=min(bounds, default=None)))
    objections.sort(key=lambda each: _ORDER.index(each.ground))
    decision = objections[0].decision if objections else "go"
    # Machines with one stack lack the same steps, and any of them can make those.
    lacking = {(o.case, o.stack): o for o in objections if o.missing_steps}.values()
    missing = sum(each.missing_steps for each in lacking)
    seconds = sum(o.seconds or 0 for o in lacking) if all(o.seconds for o in lacking) else None
    caveats = list(_caveats(subjects, evidence))
    if decision == "go" and not demands.bound:
        caveats.insert(0, "A short run passes too. To demand enough steps, add --bound STEPS.")
    return Gate(
        decision=decision,
        exit_code=EXIT_CODES[decision],
        headline=_headline(subjects, demands, objections, missing, seconds),
        question=_question(subjects, demands.bound),
        bound=demands.bound,
        missing_steps=missing,
        seconds=seconds,
        objections=objections,
        caveats=list(dict.fromkeys(caveats)),
        rows=sorted(rows, key=lambda row: row.box),
    )


def _objection(ground: Ground, reason: str, box: str = "") -> Objection:
    decision: Decision = "no-go" if ground.startswith("failed") else "not enough evidence"
    return Objection(decision=decision, ground=ground, box=box, reason=reason)


def _of_machine(subject: Subject, now: float, max_age: float | None) -> Iterator[Objection]:
    yield from (_objection("incomplete", doubt, subject.name) for doubt in subject.doubts)
    for run in subject.runs:
        ground: Ground = "still running" if run.is_running else "incomplete"
        for problem in run.problems:
            yield _objection("failed" if run.retired_a_gpu else ground, problem, subject.name)
        if max_age and (age := now - run.started) > max_age:
            reason = f"its latest run of {run.header.matrix} began {duration(age)} ago"
            yield _objection("stale", f"{reason} (see --max-age)", subject.name)


def _of_cases(
    subject: Subject, evidence: Evidence, bound: int | None
) -> dict[str, tuple[list[Objection], list[int]]]:
    """For each stack, the objections and each case's bound."""
    by_stack: dict[str, tuple[list[Objection], list[int]]] = defaultdict(lambda: ([], []))
    twins = defaultdict(list)
    for asked in subject.asked:
        twins[asked.plan.work].append(asked)
    for asked in subject.asked:
        if bound and any(item.excuse == "not-installed" for item in asked.latest):
            reason = f"{asked.plan.framework} is not installed"
            objection = _objection("incomplete", reason, subject.name)
            by_stack[""][0].append(replace(objection, case=asked.plan.id))
        for stack in asked.stacks:
            objections, bounds = by_stack[str(stack)]
            shown = total(evidence.shown(asked.plan.work), [stack])
            if found := _of_case(asked, twins[asked.plan.work], shown, bound):
                objections.append(
                    replace(found, box=subject.name, case=asked.plan.id, stack=str(stack))
                )
            if not _has_no_rate(asked, shown):
                bounds.append(shown_bound(shown.exposure.failures, shown.exposure.steps))
    return dict(by_stack)


def _of_case(asked: Asked, twins: list[Asked], shown: Shown, bound: int | None) -> Objection | None:
    """On one stack. `twins` do the same work, and so share their excuses."""
    latest = [item for twin in twins for item in twin.latest]
    excused = [item for item in latest if item.failure and item.excuse]
    expects = any(twin.plan.expects for twin in twins)

    def is_excused(fault: Fault, kinds: Sequence[str]) -> bool:
        """What the latest run's baseline or `expect` excuses, it excuses on earlier nights too."""
        failures = [item.failure for item in excused if item.worth.kind in kinds]
        known = [each for failure in failures if failure for each in failure.known_as]
        return any(each.is_among(known) for each in fault.failure.known_as)

    faults = [fault for fault in shown.faults if not is_excused(fault, ["refusal"])]
    plain = [f for f in faults if not (f.excuse == "expected" and expects)]
    if plain := [f for f in plain if not (f.excuse == "baseline" or is_excused(f, ["fault"]))]:
        last = max(plain, key=lambda fault: fault.started)
        if any(item.failure == last.failure and not item.excuse for item in asked.latest):
            return _objection("failed", f"it failed: {last.failure.signature}")
        where = " on ".join(filter(None, [last.run, last.stack.host]))
        return _objection("failed earlier", f"it failed on this stack in {where}")
    if faults and bound:
        reason = "it has failed on this stack; an expected failure cannot meet a bound"
        return _objection("failed earlier", reason)
    if _has_no_rate(asked, shown):
        return None
    if not bound:
        tried = shown.passes or shown.faults or shown.refusals
        return None if tried else _objection("incomplete", "it has not run on this stack")
    if (missing := steps_needed(bound) - shown.steps) <= 0:
        return None
    reason = "; ".join(filter(None, [f"{counted(missing, 'step')} to go", shown.why_no_steps]))
    seconds = missing * shown.seconds / shown.steps if shown.steps else None
    return replace(_objection("too few steps", reason), missing_steps=missing, seconds=seconds)


def _has_no_rate(asked: Asked, shown: Shown) -> bool:
    """It is refused as expected, or it cannot run here."""
    if shown.refusals and all(item.worth.kind == "refusal" for item in asked.latest):
        return True
    unfit = ("unsupported", "too-big", "not-installed")
    return not shown.passes and any(item.excuse in unfit for item in asked.latest)


def _row(subject: Subject, objections: Sequence[Objection], now: float) -> Row:
    worst = min(objections, key=lambda each: _ORDER.index(each.ground), default=None)
    run = subject.runs[-1] if subject.runs else None
    return Row(
        box=subject.name,
        decision=worst.decision if worst else "go",
        verdict=worst.ground.removesuffix(" earlier") if worst else "passed",
        age_seconds=now - run.started if run else None,
        run=run.name if run else None,
    )


def _question(subjects: Sequence[Subject], bound: int | None) -> str:
    asked = [each for subject in subjects for each in subject.asked]
    matrices = listed(run.header.matrix for subject in subjects for run in subject.runs)
    stacks = {str(stack) for each in asked for stack in each.stacks}
    return (
        f"Asked: {counted(len({each.plan.id for each in asked}), 'case')} of "
        f"{matrices or 'no matrix'}, on {counted(len(stacks), 'stack')} of "
        f"{listed(subject.name for subject in subjects) or 'no machine'}"
        + (f", to a bound of {bound:,} steps." if bound else ", with no bound.")
    )


def _headline(
    subjects: Sequence[Subject],
    demands: Demands,
    objections: list[Objection],
    missing: int,
    seconds: float | None,
) -> str:
    tiers = {each.plan.tier for subject in subjects for each in subject.asked}
    scope = headlines.NO_GPU if tiers == {"cpu"} else ""
    if not objections:
        ages = {run.name: demands.now - run.started for each in subjects for run in each.runs}
        return headlines.of_go(demands.bound, ages, scope)
    if (first := objections[0]).missing_steps:
        return headlines.of_missing_steps(demands.bound, missing, seconds, scope)
    alike = {(o.case or o.reason, o.stack) for o in objections if o.decision == first.decision}
    about = " on ".join(filter(None, [first.case, first.box if len(subjects) != 1 else ""]))
    return headlines.of_objection(first.decision, about, first.reason, len(alike) - 1, scope)


def _caveats(subjects: Sequence[Subject], evidence: Evidence) -> Iterator[str]:
    stacks: dict[str, list[Stack]] = defaultdict(list)
    for subject in subjects:
        latest = [(asked.plan, item) for asked in subject.asked for item in asked.latest]
        if excused := {plan.id for plan, item in latest if item.failure and item.excuse}:
            yield f"{counted(len(excused), 'case')} on {subject.name} failed with an excuse."
        for reason in {item.worth.reason for _, item in latest} - {None, NO_STEPS, OLDER}:
            ids = (plan.id for plan, item in latest if item.worth.reason == reason)
            yield f"Toward a bound, {reason}: {listed(ids, 3)}"
        if unfit := [plan.id for plan, item in latest if item.excuse == "too-big"]:
            yield f"Did not fit the free memory on {subject.name}: {listed(unfit, 3)}"
        for asked in subject.asked:
            stacks[asked.plan.work] += asked.stacks
    if older := sum(total(evidence.shown(work), own).older_steps for work, own in stacks.items()):
        yield f"Toward a bound, {OLDER}: {counted(older, 'step')}"
    lifted = defaultdict(list)  # the cases whose last failure no longer counts, by the reason
    for work, faults in evidence.faults().items():
        last = max(faults, key=lambda fault: fault.started)
        if last.excuse or any(may_be_same_stack(last.stack, each) for each in stacks[work]):
            continue
        if changes := stacks[work] and stack_differences([last.stack], stacks[work]):
            lifted[f"the stack has changed ({'; '.join(changes)})"].append(last.case)
        else:
            lifted["the case has changed, or is no longer asked about"].append(last.case)
    for why, cases in lifted.items():
        yield f"Failed earlier, and not judged, since {why}: {listed(cases, 3)}"
