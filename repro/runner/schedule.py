"""What a case's next attempt is, given --repeat, --until-failure, --bound and --budget."""

import dataclasses
import math
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from repro.analysis.evidence import Evidence, Shown, total
from repro.analysis.rates import steps_needed
from repro.analysis.worth import worth
from repro.cases.case import Case, Limits
from repro.records.journal import Attempt, Opened, Stack
from repro.runner.settings import Request

OUT_OF_TIME = "the time budget ran out"
_OVERRUN_SLACK = 5.0
ENOUGH = "earlier runs on this stack have shown the bound"
_SECONDS_A_STEP = 2  # as in the default timeout


class Budget:
    """Shares a run's time between its cases. What one does not use goes to those after it."""

    def __init__(self, seconds: float | None) -> None:
        self.cases = 0  # that will ask for a share
        self.parallel = 1  # how many of them run at once
        self._deadline = time.monotonic() + (seconds or math.inf)
        self._mutex = threading.Lock()
        self._given: Counter[str | None] = Counter()

    def share(self, host: str | None) -> float:
        """Seconds for the case that starts now. A `host` is one that runs every case by itself."""
        with self._mutex:
            waiting = max(1, self.cases - self._given[host])
            self._given[host] += 1
        rounds = waiting if host else math.ceil(waiting / self.parallel)
        return max(0.0, self._deadline - time.monotonic()) / rounds


@dataclass(frozen=True)
class Allowance:
    """The time that one attempt gets."""

    limits: Limits
    stop_after: float | None = None  # for a job that stops itself, and passes with what it did
    cuts_off: bool = False  # the total limit is the budget's, so reaching it is no hang


def allowance(case: Case, left: float, earlier: Sequence[Attempt] = ()) -> Allowance | None:
    """With `left` seconds of the case's share. None if a repeat would hardly end in time."""
    limits, longest = case.limits, max((attempt.seconds for attempt in earlier), default=0)
    if left == math.inf:
        return Allowance(limits)
    if earlier and left < 1.5 * longest:
        return None
    if case.training:  # a law goes on drawing for all that time
        total = limits.total + (left if case.law else 0)
        return Allowance(replace(limits, total=total), stop_after=left)
    if earlier:  # its usual time is known now, so one that overruns the budget by far has hung
        total = max(left, 3 * longest + _OVERRUN_SLACK)
        return Allowance(replace(limits, total=min(limits.total, total)))
    return Allowance(replace(limits, total=min(limits.total, left)), cuts_off=left < limits.total)


def with_evidence(request: Request, folders: Sequence[Path]) -> Request:
    """Cases that lack least go first, so that the others get the time that those leave."""
    evidence = Evidence([], folders)
    shown = {case.id: evidence.shown(case.work) for case in request.cases}

    def steps_on_last_stack(case: Case) -> int:
        return total(shown[case.id], [each.stack for each in shown[case.id][-1:]]).steps

    cases = sorted(request.cases, key=steps_on_last_stack, reverse=True)
    return replace(request, cases=cases, shown=shown)


def missing_steps(
    case: Case, bound: int, shown: Sequence[Shown], stack: Stack, tonight: Sequence[Attempt]
) -> int | None:
    """None where more steps cannot help, so that it runs as it would without a bound."""
    before = total(shown, [tonight[-1].stack if tonight else stack])
    earned = [worth(attempt, case).steps for attempt in tonight]
    refused = before.refusals and not (tonight or before.passes)
    if before.faults or refused or case.skips_check or case.law or not all(earned):
        return None
    return max(0, steps_needed(bound) - before.steps - sum(earned))


def lengthened(case: Case, steps: int) -> Case:
    """A model trains for that long at once, under its own id. A command can only be repeated."""
    if not (job := case.training) or steps <= job.steps:
        return case
    limits = replace(case.limits, total=case.limits.total + _SECONDS_A_STEP * steps)
    return replace(case, job=job.with_model(steps=steps), limits=limits)


def wants_more(header: Opened, made: Sequence[Attempt], missing_steps: int | None) -> bool:
    if made and (not made[-1].ran or (header.until_failure and made[-1].fails_run)):
        return False
    return len(made) < header.repeat or bool(missing_steps)


def sized(
    case: Case, made: Sequence[Attempt], missing_steps: int | None, seconds_left: float
) -> tuple[Case, Allowance] | None:
    """The case at the length that the bound asks, and its time. None if that is too short."""
    if not (allowed := allowance(case, seconds_left, made)):
        return None
    longer = lengthened(case, missing_steps or 0)
    return longer, allowed if longer is case else dataclasses.replace(allowed, limits=longer.limits)
