"""A bisect: its versions, what was recorded for them, and where that leaves the search."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from repro.analysis.worth import Bearing, bearing
from repro.common.errors import InputError, suggest
from repro.common.versions import same_version
from repro.common.wording import listed
from repro.outcomes.vocabulary import Signature
from repro.records.journal import ANOTHER_COPY, Attempt
from repro.search.belief import Answer, Belief, Tally, believe, best_answer, choose
from repro.stacks.overlay import computing_package, is_cudnn, users_of
from repro.store.run import Run
from repro.store.state import STATE_VERSION, load_state, save_state

STATE_FILE = "bisect.json"
# A version that only ever fails in other ways cannot be tested for this failure.
_OTHERS_UNTIL_SKIP = 3


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    version: str
    passed: int = 0
    failed: int = 0  # with the failure being chased
    other: int = 0  # failed in another way, or did not run
    skipped: bool = False
    note: str = ""
    attempts: list[str] = []  # their ids, where they came from a run, so that none counts twice
    cases: list[str] = []  # those that showed the failure
    adopted: bool = False  # this entry settled which failure is chased


class Pending(msgspec.Struct, frozen=True):
    """What an unattended search was doing, should it be killed."""

    version: str
    switches: int = 0
    switched: bool = False  # the switch command came to its end
    results: str | None = None


class Bisect(msgspec.Struct, kw_only=True):
    version: int = STATE_VERSION
    versions: list[str]
    package: str | None = None  # whose releases they are, if the search installs them itself
    find: Literal["bad", "fix"] = "bad"
    confidence: float = 0.95
    switch_cost: float = 10
    chased: Signature | None = None
    like_cases: set[str] = set()  # those that showed it in the run given by --like
    # Of laws, each break with its case. The first is chased, until the good end shows it too.
    breaks: list[tuple[str, str]] = []
    entries: list[Entry] = []
    pending: Pending | None = None
    return_to: str | None = None  # what was loaded before an unattended search, until it is again

    @classmethod
    def load(cls, folder: Path) -> "Bisect":
        return load_state(folder / STATE_FILE, cls)

    def save(self, folder: Path) -> None:
        save_state(folder / STATE_FILE, self)

    @property
    def good_to_bad(self) -> list[str]:
        """Looking for a fix is the same search, backwards."""
        return self.versions[::-1] if self.find == "fix" else self.versions

    def known(self, version: str) -> str:
        for each in self.versions:
            if each.lower() == version.strip().lower():
                return each
        raise InputError(f"{version!r} is not in the list; {suggest(version, self.versions)}")

    def totals(self) -> dict[str, Counter[str]]:
        totals: dict[str, Counter[str]] = {version: Counter() for version in self.good_to_bad}
        for entry in self.entries:
            total = totals[entry.version]
            total.update(passed=entry.passed, failed=entry.failed, other=entry.other)
            if entry.passed or entry.failed:
                total["skipped"] = total["streak"] = 0
            else:
                total["streak"] += entry.other
            if entry.skipped or total["streak"] >= _OTHERS_UNTIL_SKIP:
                total["skipped"] = 1
        return totals

    def belief(self) -> Belief:
        totals = self.totals().values()
        return believe([Tally(t["passed"], t["failed"], bool(t["skipped"])) for t in totals])

    def record_run(self, version: str, run: Run) -> Entry:
        recorded = {attempt for entry in self.entries for attempt in entry.attempts}
        if refusal := self._refusal(run):
            self.entries.append(Entry(version=version, skipped=True, note=refusal))
            return self.entries[-1]
        attempts = [a for a in run.attempts if a.ran and a.id not in recorded]
        attempts = [a for a in attempts if a.failed or self.package not in a.not_loaded]
        if not attempts:
            raise InputError(f"{run.name} has no new attempts that bear on this search")
        self._require_stack(version, attempts, run.name)
        adopted = self.chased is None and self._adopt(version, attempts)
        counts: dict[str, Counter[Bearing]] = defaultdict(Counter)
        for attempt in attempts:
            says = bearing(attempt, run.cases[attempt.case], self.chased)
            # An expected failure of another kind is how that case always goes.
            if says != "other" or attempt.excuse != "expected":
                counts[attempt.case][says] += 1
        shown = [case for case, count in counts.items() if count["shows"]]
        entry = Entry(
            version=version,
            passed=self._passes(counts, shown),
            failed=sum(count["shows"] for count in counts.values()),
            other=sum(count["other"] for count in counts.values()),
            note=run.name,
            attempts=[attempt.id for attempt in attempts],
            cases=sorted(shown),
            adopted=adopted,
        )
        if not (entry.passed or entry.failed or entry.other):
            telling = listed(sorted(self._telling(shown)))
            raise InputError(f"{run.name} has no whole attempt of the failing cases: {telling}")
        self.entries.append(entry)
        if entry.failed and version == self.good_to_bad[0] and self.breaks[1:]:
            self.entries = []
            self._chase_break(self.breaks[1:])
        return entry

    def chase(self, attempts: Sequence[Attempt]) -> Signature | None:
        """Take the failure to chase from these, if they show one."""
        self.chased = commonest_failure(attempts)
        found = [(b, a.case) for a in attempts if a.fails_run for b in a.broken if b.script]
        found.sort(key=lambda pair: bool(pair[0].known_fault))
        if found:
            self._chase_break([(case, broken.key()) for broken, case in found])
        return self.chased

    def _chase_break(self, breaks: list[tuple[str, str]]) -> None:
        (case, key), self.breaks = breaks[0], breaks
        self.chased, self.like_cases = Signature(broken=(key,)), {case}

    def _refusal(self, run: Run) -> str | None:
        """A cuDNN that the framework will not use says nothing about the failure."""
        tried = [attempt for attempt in run.attempts if attempt.ran or attempt.fails_run]
        if not tried or any(attempt.cause != "library-mismatch" for attempt in tried):
            return None
        # An overlay is whole, so there a mismatch can only be a refusal.
        if is_cudnn(self.package or "") or not any(attempt.ran for attempt in tried):
            return tried[0].reason or "the framework refuses this cuDNN"
        return None

    @property
    def bad_end(self) -> str:
        """The last version that can be tested."""
        totals = self.totals()
        testable = [version for version in self.good_to_bad if not totals[version]["skipped"]]
        return (testable or self.good_to_bad)[-1]

    def _adopt(self, version: str, attempts: list[Attempt]) -> bool:
        """Settle which failure is chased, if these attempts show one."""
        # A lost attempt may be our own death, so only --like makes that the failure to chase.
        attempts = [attempt for attempt in attempts if attempt.outcome != "lost"]
        if not commonest_failure(attempts):
            return False
        if version != self.bad_end and not any(entry.failed for entry in self.entries):
            raise InputError(
                f"it is not yet known which failure to chase: record a failing run of "
                f"{self.bad_end} first, or start with --like RUN or --cause"
            )
        return bool(self.chase(attempts))

    def _telling(self, shown: list[str]) -> set[str]:
        return {*shown, *(case for entry in self.entries for case in entry.cases)}

    def _passes(self, counts: dict[str, Counter[Bearing]], shown: list[str]) -> int:
        """Only the passes of a case that has shown the failure clear a version."""
        if telling := self._telling(shown) | (self.like_cases & counts.keys()):
            return sum(counts[case]["clears"] for case in telling & counts.keys())
        # Until one has, any single case may be the only one that can.
        return min((count["clears"] for count in counts.values()), default=0)

    def _require_stack(self, version: str, attempts: list[Attempt], name: str) -> None:
        """Refuse a run that plainly ran on another version of the list."""
        for attempt in attempts:
            found = list(self.versions_of(attempt))
            if ANOTHER_COPY in attempt.loaded.values():
                raise InputError(f"{name} loaded another copy of a package that it was to replace")
            if found and version not in found:
                raise InputError(f"{name} ran on {found[0]}, not on {version}")

    def versions_of(self, attempt: Attempt) -> dict[str, str]:
        """Those of the list that it ran on, each with the part of its stack that says so."""
        stack, package = attempt.stack, self.package
        parts = {"driver": stack.driver, "cudnn": stack.cudnn, "framework": stack.release}
        if package and package in stack.pins:
            parts = {"replaced": stack.pins[package]}
        elif package and is_cudnn(package):
            parts = {"cudnn": stack.cudnn}
        elif package == "keras":
            parts = {"keras": stack.keras}
        elif package:
            is_own = computing_package(package) and stack.framework_name in users_of(package)
            parts = {"framework": stack.release} if is_own else {}
        return {
            version: part
            for version in self.versions
            for part, value in parts.items()
            if value and same_version(version, value)
        }

    def undo(self, number: int | None) -> Entry:
        if not 1 <= (number := number or len(self.entries)) <= len(self.entries):
            raise InputError(f"there is no entry {number}; `repro bisect status` lists them")
        entry = self.entries.pop(number - 1)
        if entry.adopted and not any(each.cases for each in self.entries):
            self.chased, self.breaks = None, []
        return entry


class Standing(msgspec.Struct, kw_only=True):
    done: bool
    message: str
    version: str | None = None  # to test next
    attempts: int | None = None
    first_bad: str | None = None
    first_good: str | None = None  # when looking for a fix
    range: list[str] = []  # where skipped versions leave several candidates
    confidence: float


def standing(search: Bisect) -> Standing:
    belief, order = search.belief(), search.good_to_bad
    answer = best_answer(belief)
    if answer.confidence >= search.confidence:
        return _conclusion(search, answer)
    current = order.index(search.entries[-1].version) if search.entries else None
    # The bad end shows which failure to chase, so it goes first unless that is known.
    unsettled = search.chased is None and not any(tally.failed for tally in belief.tallies)
    only = order.index(search.bad_end) if unsettled else None
    if search.breaks[1:] and not any(belief.tallies[0]):
        only = 0  # most of a release's faults are older than the good end
    index, attempts = choose(belief, current, search.switch_cost, search.confidence, only)
    verb = "stay on" if index == current else "install"
    how_many = f"up to {attempts:,} attempts; stop at the first failure"
    how_many = how_many if attempts > 1 else "1 attempt"
    return Standing(
        done=False,
        message=f"{verb} {order[index]} and make {how_many}",
        version=order[index],
        attempts=attempts,
        confidence=answer.confidence,
    )


def culprit(search: Bisect, index: int) -> str | None:
    """The version to name if the first bad one, in search order, has this index."""
    if not 0 < index < len(search.versions):
        return None
    return search.good_to_bad[index - 1 if search.find == "fix" else index]


def _conclusion(search: Bisect, answer: Answer) -> Standing:
    order, sure = search.good_to_bad, f"{int(answer.confidence * 1000) / 10:g}% sure"
    names = {culprit(search, index) for index in range(answer.low, answer.high + 1)}
    candidates = [version for version in search.versions if version in names]
    result = Standing(done=True, message="", confidence=answer.confidence)
    what = "first good" if search.find == "fix" else "first bad"
    if not any(entry.passed or entry.failed for entry in search.entries):
        result.range, result.confidence = candidates, 0.0
        result.message = "no culprit: no version could be tested; `repro bisect status` says why"
    elif answer.high == 0:
        result.message = f"no culprit: the good end, {order[0]}, fails too"
    elif answer.low == len(order):
        result.message = f"no culprit: the bad end, {order[-1]}, does not fail ({sure})"
    elif len(names) > 1:
        result.range = candidates
        ends = ", or none: an end of the list could not be tested" if None in names else ""
        result.message = f"the {what} version is one of {', '.join(candidates)}{ends} ({sure})"
    else:
        if search.find == "fix":
            result.first_good = candidates[0]
        else:
            result.first_bad = candidates[0]
        result.message = f"the {what} version is {candidates[0]} ({sure})"
    return result


def commonest_failure(attempts: Sequence[Attempt]) -> Signature | None:
    """An expected crash counts. An expected error, such as a cap's, only if nothing passed."""
    failures = [attempt for attempt in attempts if attempt.failed]
    if any(attempt.outcome == "passed" for attempt in attempts):
        failures = [a for a in failures if (a.excuse, a.outcome) != ("expected", "error")]
    unexpected = [attempt for attempt in failures if attempt.excuse != "expected"]
    seen = Counter(attempt.signature for attempt in unexpected or failures)
    return max(seen, key=lambda each: (each.outcome != "lost", seen[each]), default=None)
