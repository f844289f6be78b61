"""Each machine's latest run, and what it changed against its earlier nights."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import msgspec

from repro.analysis import headlines
from repro.analysis.evidence import Digest, Evidence, total
from repro.analysis.question import earlier_on
from repro.analysis.rates import Exposure
from repro.analysis.worth import same_stack, stack_differences
from repro.common.wording import day
from repro.records.journal import Stack
from repro.store.run import Run, load_run

Turn = Literal["broke", "still-broken", "recovered", "new"]
_Place = tuple[str, str | None]  # a case, and its machine
WORDS: dict[Turn, str] = {
    "broke": "broke tonight",
    "still-broken": "still broken",
    "recovered": "recovered",
    "new": "new",
}


class Overnight(msgspec.Struct, frozen=True):
    case: str
    change: Turn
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
    cases: list[Overnight] = []  # without those that passed before and pass now
    stack: list[str] = []
    first_run: bool = True
    ran: bool = True

    @property
    def counts(self) -> dict[Turn, int]:
        counts = Counter(each.change for each in self.cases)
        return {change: counts[change] for change in get_args(Turn)}

    @property
    def headline(self) -> str:
        counts = {WORDS[change]: count for change, count in self.counts.items()}
        return headlines.of_night(counts, self.stack, self.ran, self.first_run)


def changes_of(run: Digest, earlier: Sequence[Digest]) -> Changes:
    """Each case against its last run on the same machine, since shards change places."""
    shared = run.machines & {machine for each in earlier for machine in each.machines}
    before: dict[_Place, tuple[str, Stack]] = {}
    since: dict[_Place, float] = {}
    for past in earlier:
        ran, broken = _night(past, shared)
        before |= ran
        since = {
            place: began for place, began in since.items() if place in broken or place not in ran
        }
        since = dict.fromkeys(broken, past.started) | since
    (ran, broken), known, cases = _night(run, shared), {key for key, _ in before}, []
    for place, (work, stack) in ran.items():
        (key, _), began, failed = place, since.get(place), place in broken
        # Other work under the same id, such as a program with other arguments, mends nothing.
        if key not in known or (began is not None and not failed and before[place][0] != work):
            cases.append(Overnight(key, "new", failed))
        elif failed or began is not None:
            turn: Turn = "recovered" if not failed else "broke" if began is None else "still-broken"
            same = place in before and same_stack(before[place][1], stack)
            cases.append(Overnight(key, turn, failed, day(began or run.started), same))
    both = ran.keys() & before.keys()
    old, new = ([side[place][1] for place in both or side] for side in (before, ran))
    cases.sort(key=lambda each: (not each.failed, get_args(Turn).index(each.change)))
    return Changes(cases, stack_differences(old, new) if old and new else [], not before, bool(ran))


def _night(run: Digest, shared: set[str]) -> tuple[dict[_Place, tuple[str, Stack]], set[_Place]]:
    """The work and the stack of each case that ran, and those that failed unexpectedly."""
    ran, broken = {}, set()
    for item in (item for item in run.items if item.worth.kind != "nothing"):
        place = item.key, item.stack.host if shared else None
        ran[place] = item.plan.work, item.stack
        if item.failure and item.excuse != "expected":  # a baseline mends nothing
            broken.add(place)
    return ran, broken


@dataclass(frozen=True)
class Latest:
    name: str  # its machines'
    run: Run
    runs: list[Digest]  # the run itself is the last
    changes: Changes
    exposure: dict[str, Exposure]  # by case, with all else that did its work on its stack
    unreadable: list[str]


def latest_runs(evidence: Evidence) -> list[Latest]:
    silent, chosen = evidence.silent(), {}
    lasts = {
        path: runs[-1]
        for path, found in evidence.places.items()
        if str(path) not in silent and (runs := evidence.runs_in(found))
    }
    # Of one machine's runs in one results folder, and of shards' folders, the latest stands.
    for path, last in sorted(lasts.items(), key=lambda pair: pair[1].started):
        chosen[evidence.around(path), frozenset(last.machines)] = path, last
    by_path = sorted(chosen.values(), key=lambda pair: pair[0])
    distinct = {id(last): (path, last) for path, last in by_path}
    names = Counter(frozenset(last.machines) for _, last in distinct.values())
    result = []
    for path, last in distinct.values():
        name = ", ".join(sorted(last.machines))
        if not name or names[frozenset(last.machines)] > 1:
            name = f"{name} ({path})" if name else str(path)
        result.append(_latest(last, evidence, name))
    return result


def _latest(own: Digest, evidence: Evidence, name: str) -> Latest:
    run = load_run(list(map(Path, own.folders)))
    earlier = earlier_on(own.machines, evidence.runs, own)
    exposure = pooled(run, evidence)
    return Latest(
        name,
        run,
        [*earlier, own],
        changes_of(own, earlier),
        exposure,
        [why for _, why in evidence.doubts],
    )


def pooled(run: Run, evidence: Evidence) -> dict[str, Exposure]:
    return {
        key: total(
            evidence.shown(run.cases[attempts[0].case].work),
            {each.stack for each in attempts if each.ran or each.excuse == "enough"},
        ).exposure
        for key, attempts in run.by_key().items()
    }
