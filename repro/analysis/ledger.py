"""What each case has shown on each stack, summed over any number of runs and boxes."""

from collections.abc import Collection, Iterable

import msgspec

from repro.analysis.evidence import same_stack
from repro.analysis.rates import Exposure, exposure
from repro.cases.case import Case
from repro.records import Attempt, Stack
from repro.store.run import Run


class Tally(msgspec.Struct, gc=False):
    stack: Stack = Stack()
    passes: int = 0
    passed_steps: int = 0
    passed_seconds: float = 0.0
    failed: Exposure = Exposure()
    fault: str | None = None  # the latest run in which it failed with no excuse

    @property
    def exposure(self) -> Exposure:
        return self.failed + Exposure(steps=self.passed_steps, attempts=self.passes)


def total(tallies: Iterable[Tally], stacks: Collection[Stack]) -> Tally:
    """Of those on one of these stacks."""
    result = Tally()
    for each in tallies:
        if any(same_stack(each.stack, stack) for stack in stacks):
            result.passes += each.passes
            result.passed_steps += each.passed_steps
            result.passed_seconds += each.passed_seconds
            result.failed += each.failed
            result.fault = max(result.fault or "", each.fault or "") or None
    return result


class Ledger:
    """Only for cases that do the same work as these."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._tallies: dict[tuple[str, str], dict[Stack, Tally]] = {
            (case.id, case.fingerprint): {} for case in cases
        }
        self._seen: set[int] = set()

    def add(self, run: Run) -> None:
        """A run that was copied, as into a CI artifact, counts once."""
        for attempt in run.attempts:
            mark = hash((run.header.started, attempt.id, attempt.outcome))
            if attempt.outcome == "not-run" or mark in self._seen:
                continue
            self._seen.add(mark)
            own = self._tallies.get((attempt.case, run.cases[attempt.case].fingerprint))
            if own is not None:
                tally = own.get(attempt.stack) or own.setdefault(
                    attempt.stack, Tally(attempt.stack)
                )
                _count(tally, attempt, run)

    def tallies(self, case: Case) -> list[Tally]:
        """One for each stack, in the order in which they were first met."""
        return list(self._tallies[case.id, case.fingerprint].values())

    def on(self, case: Case, stacks: Collection[Stack]) -> Tally:
        return total(self.tallies(case), stacks)


def _count(tally: Tally, attempt: Attempt, run: Run) -> None:
    if attempt.outcome == "passed":
        tally.passes += 1
        tally.passed_steps += attempt.steps
        # Without start-up and the check where that is known, since a longer attempt has no more.
        tally.passed_seconds += (attempt.step_seconds or 0) * attempt.steps or attempt.seconds
        return
    tally.failed += exposure([attempt])
    if attempt.fails_run:
        tally.fault = max(tally.fault or "", run.name)
