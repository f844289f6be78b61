"""What tonight changed: each case against its own earlier nights, and the stack."""

from collections import Counter
from typing import Literal, get_args

import msgspec

from repro.analysis.digest import Digest
from repro.analysis.evidence import same_stack, stack_differences
from repro.records import Stack
from repro.wording import day

Change = Literal["broke", "still-broken", "recovered", "new"]
WORDS: dict[Change, str] = {
    "broke": "broke tonight",
    "still-broken": "still broken",
    "recovered": "recovered",
    "new": "new",
}


class CaseChange(msgspec.Struct, frozen=True):
    case: str
    change: Change
    failed: bool
    since: str | None = None  # the day on which it broke
    same_stack: bool = False  # as when it last ran

    def __str__(self) -> str:
        if self.change == "recovered":
            doubt = ", but on the same stack, so it may come back" if self.same_stack else ""
            return f"recovered (it broke on {self.since}){doubt}"
        if self.change == "still-broken":
            return f"still broken since {self.since}"
        return WORDS[self.change] + (", and failed" if self.change == "new" and self.failed else "")


class Changes(msgspec.Struct, frozen=True):
    cases: list[CaseChange] = []  # without those that passed before and pass now
    stack: list[str] = []
    first_run: bool = True
    ran: bool = True

    @property
    def counts(self) -> dict[Change, int]:
        counts = Counter(each.change for each in self.cases)
        return {change: counts[change] for change in get_args(Change)}

    @property
    def headline(self) -> str:
        if not self.ran:
            return "No case ran, so none changed."
        if self.first_run:
            return "This is its first run."
        tally = ", ".join(f"{n:,} {WORDS[change]}" for change, n in self.counts.items() if n)
        stack = f"The stack changed ({'; '.join(self.stack)})" if self.stack else "Same stack"
        return f"{tally or 'No case changed'}. {stack}."


class Nights:
    """Follows runs, oldest first. A night on which a case did not run leaves it as it was."""

    def __init__(self) -> None:
        self._stacks: dict[str, Stack] = {}
        self._fingerprints: dict[str, str] = {}
        self._broken_since: dict[str, float] = {}

    def __bool__(self) -> bool:
        return bool(self._stacks)

    def add(self, run: Digest) -> None:
        stacks, broken = _night(run)
        self._stacks |= stacks
        self._fingerprints |= {entry.key: entry.fingerprint for entry in run.entries}
        earlier = self._broken_since
        self._broken_since = {key: since for key, since in earlier.items() if key not in stacks}
        self._broken_since |= {key: earlier.get(key, run.started) for key in broken}

    def changes(self, run: Digest) -> Changes:
        (stacks, broken), cases = _night(run), []
        # Other work under the same id, such as a program with other arguments, mends nothing.
        altered = {e.key for e in run.entries if self._fingerprints.get(e.key) != e.fingerprint}
        for key, stack in stacks.items():
            since, failed = self._broken_since.get(key), key in broken
            if key not in self._stacks or (key in altered and since is not None and not failed):
                cases.append(CaseChange(key, "new", failed))
            elif failed or since is not None:
                change: Change = "broke" if since is None else "still-broken"
                began = day(run.started if since is None else since)
                same = same_stack(self._stacks[key], stack)
                cases.append(
                    CaseChange(key, change if failed else "recovered", failed, began, same)
                )
        both = stacks.keys() & self._stacks.keys()
        old, new = ([side[key] for key in both or side] for side in (self._stacks, stacks))
        cases.sort(key=lambda each: (not each.failed, get_args(Change).index(each.change)))
        return Changes(
            cases, stack_differences(old, new) if old and new else [], not self, bool(stacks)
        )


def _night(run: Digest) -> tuple[dict[str, Stack], set[str]]:
    """The stack of each case that ran, and those that are broken."""
    stacks = {entry.key: run.stacks[entry.stack] for entry in run.entries}
    return stacks, {entry.key for entry in run.entries if entry.broken}
