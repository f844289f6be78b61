"""What each case has shown on each stack, summed over any number of runs and boxes."""

from collections.abc import Collection, Iterable

import msgspec

from repro.analysis.digest import Digest
from repro.analysis.evidence import same_machine, same_stack
from repro.analysis.rates import Exposure
from repro.cases.case import Case
from repro.records import Stack
from repro.vocabulary import Signature


class Tally(msgspec.Struct):
    stack: Stack = Stack()
    passes: int = 0
    passed_steps: int = 0
    passed_seconds: float = 0.0
    failed: Exposure = Exposure()
    faults: list[tuple[Signature, str]] = []  # those with no excuse, each with where it struck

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
        elif not any(_may_be(each.stack, stack) for stack in stacks):
            continue
        result.failed += each.failed
        result.faults += each.faults
    return result


def _may_be(unfinished: Stack, stack: Stack) -> bool:
    """A watched program that took the machine down has not said which framework it had."""
    return bool(stack.framework and not unfinished.framework) and same_machine(unfinished, stack)


class Ledger:
    """Only for cases that do the same work as these."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._tallies: dict[tuple[str, str], dict[int, Tally]] = {
            (case.id, case.fingerprint): {} for case in cases
        }
        self._numbers: dict[Stack, int] = {}
        self._seen: set[tuple[float, str]] = set()

    def add(self, run: Digest, *, only_faults: bool = False) -> None:
        """A run that was copied, as into a CI artifact, counts once."""
        marks = {(run.started, folder) for folder in run.folders}
        counts = not (only_faults or marks & self._seen)
        self._seen |= marks if counts else set()
        numbers = [self._numbers.setdefault(stack, len(self._numbers)) for stack in run.stacks]
        for entry in run.entries:
            if (own := self._tallies.get((entry.case, entry.fingerprint))) is None:
                continue
            stack, number = run.stacks[entry.stack], numbers[entry.stack]
            tally = own.get(number) or own.setdefault(number, Tally(stack))
            if entry.faults:
                where = " on ".join(filter(None, [run.name, stack.host]))
                tally.faults += [(signature, where) for signature in entry.faults]
            if counts:
                tally.passes += entry.passes
                tally.passed_steps += entry.passed_steps
                tally.passed_seconds += entry.passed_seconds
                if entry.failed:
                    tally.failed += entry.failed

    def tallies(self, case: Case) -> list[Tally]:
        """One for each stack, in the order in which they were first met."""
        return list(self._tallies[case.id, case.fingerprint].values())

    def on(self, case: Case, stacks: Collection[Stack]) -> Tally:
        return total(self.tallies(case), stacks)
