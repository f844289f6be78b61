"""What the gate is asked: the latest plan of each matrix, on the stacks that each machine has."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from msgspec.structs import replace

from repro.analysis.evidence import Digest, Evidence, Item, Plan
from repro.records.journal import WATCH, Stack

_CLOCKS_DIFFER = 600.0  # seconds by which sound ones may


@dataclass(frozen=True)
class Asked:
    plan: Plan
    stacks: list[Stack]  # none if the machine has never run anything like it
    latest: list[Item]  # its attempts in the last run that had any, on whichever machine


@dataclass
class Subject:
    """One machine."""

    name: str
    runs: list[Digest] = field(default_factory=list)  # the latest of each matrix, oldest first
    asked: list[Asked] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def pose(evidence: Evidence, now: float, matrix: str | None = None) -> list[Subject]:
    places = {path: evidence.runs_in(found) for path, found in evidence.places.items()}
    # Two folders are two machines even under one name, unless a run's shards join them.
    counts = Counter(id(run) for runs in places.values() for run in runs if run.folders[1:])
    joined = max(counts.values(), default=1) > 1
    given = {id(run): path for path, runs in reversed(places.items()) for run in runs}
    by_machine: dict[tuple[str, object], list[Digest]] = defaultdict(list)
    for run in evidence.runs:
        if id(run) in given and not run.header.is_search:
            for machine in sorted(run.machines):
                by_machine[machine, joined or evidence.around(given[id(run)])].append(run)

    subjects, names = [], Counter(machine for machine, _ in by_machine)
    history = [run for run in evidence.runs if id(run) not in given]
    for (machine, _), runs in by_machine.items():
        path = given[id(runs[-1])]
        subject = Subject(machine if names[machine] == 1 else f"{machine} ({path})")
        # A wrong clock must not make an old stack the present one, nor hide a new one.
        future = [run for run in runs if run.started > now + _CLOCKS_DIFFER]
        subject.doubts += [f"run {run.name} is dated in the future" for run in future]
        for part in filter(None, [runs[: len(runs) - len(future)], future]):
            _ask(subject, machine, part, earlier_on({machine}, history, part[-1]), matrix)
        subjects += [subject] if subject.runs else []
    for path, runs in places.items():
        for name, doubt in _never_started(runs, matrix):
            own = [each for each in subjects if each.runs and given[id(each.runs[-1])] == path]
            own = [each for each in own if each.name.partition(" (")[0] == name] or own[-1:]
            if not own:
                subjects += (own := [Subject(name or str(path))])
            own[0].doubts.append(doubt)
    return subjects


def earlier_on(machines: set[str], runs: Sequence[Digest], last: Digest) -> list[Digest]:
    """A container gets a new name every night, and then all the earlier runs are its own."""
    earlier = [run for run in runs if run.started < last.started]
    return [run for run in earlier if run.machines & machines] or earlier


def same_matrix(one: str, other: str) -> bool:
    """A file may be given by a longer or a shorter path, and a shipped one by its name."""
    a, b = (PurePath(each.lower().removesuffix(".toml")).parts[::-1] for each in (one, other))
    return all(ours == theirs for ours, theirs in zip(a, b, strict=False))


def _never_started(runs: Sequence[Digest], matrix: str | None) -> Iterator[tuple[str | None, str]]:
    """Such a run is the latest of its matrix. If no run has that, its name may be mistyped."""
    made = [run for run in runs if run.machines]
    for run in runs:
        header = run.header
        if run.machines or header.is_search:
            continue
        own = [each for each in made if same_matrix(each.header.matrix, header.matrix)]
        if own and matrix and not same_matrix(header.matrix, matrix):
            continue
        later = [each.header for each in own or made if each.started > run.started]
        if not any(len({header.machine, each.machine} - {None}) < 2 for each in later):
            yield header.machine, f"run {run.name} did not start: {run.problems[0]}"


def _ask(
    subject: Subject, machine: str, runs: list[Digest], history: list[Digest], only: str | None
) -> None:
    every = sorted([*history, *runs], key=lambda run: run.started)
    stacks = _present_stacks(machine, every)
    matrices: list[list[Digest]] = []
    for run in (run for run in every if not only or same_matrix(run.header.matrix, only)):
        own = next((each for each in matrices if _same_subject(each[-1], run)), None)
        own.append(run) if own else matrices.append([run])
    given = set(map(id, runs))
    for own in (each for each in matrices if id(each[-1]) in given):
        subject.runs.append(own[-1])
        for plan, items in _latest_plan(own):
            subject.asked.append(Asked(plan, stacks.get(plan.install, []), items))
    subject.runs.sort(key=lambda run: run.started)


def _same_subject(one: Digest, other: Digest) -> bool:
    """Each watched program is a matrix of its own, and so is each tier."""
    if {plan.tier for plan in one.plans} != {plan.tier for plan in other.plans}:
        return False
    if one.header.matrix == WATCH:
        return other.header.matrix == WATCH and one.plans[0].work == other.plans[0].work
    return same_matrix(one.header.matrix, other.header.matrix)


def _latest_plan(runs: Sequence[Digest]) -> Iterator[tuple[Plan, list[Item]]]:
    """A run of a part of the matrix leaves the other cases as the runs before it had them."""
    seen: set[str] = set()
    settled: set[str | None] = set()  # the frameworks whose every case has been seen
    for run in reversed(runs):
        items = defaultdict(list)
        for item in run.items:
            items[item.plan.id].append(item)
        for plan in run.plans:
            if plan.id not in seen and plan.framework not in settled:
                yield plan, items[plan.id]
        seen |= {plan.id for plan in run.plans}
        if run.is_whole and not run.header.frameworks:
            return
        settled |= {None, *run.header.frameworks} if run.is_whole else set()


def _present_stacks(machine: str, runs: Sequence[Digest]) -> dict[str, list[Stack]]:
    """By install: as it last loaded, under today's driver and system, on each card still there."""
    latest: dict[str, set[Stack]] = {}
    used: dict[str, set[str | None]] = defaultdict(set)  # card models
    driver, system = None, None
    cards: list[str] = []
    for run in runs:
        own: dict[str, set[Stack]] = defaultdict(set)
        for item in (i for i in run.items if i.worth.kind != "nothing" or i.excuse == "enough"):
            if (stack := item.stack).host == machine or machine not in run.machines:
                own[item.plan.install].add(stack)
                used[item.plan.install].add(stack.gpu)
                driver, system = stack.driver or driver, stack.os or system
        latest |= own
        cards = run.cards.get(machine, cards)
    return {
        install: sorted(
            {
                replace(stack, gpu=card, gpu_uuid=None, driver=stack.driver and driver, os=system)
                for stack in stacks
                for card in {stack.gpu, *used[install].intersection(cards)}
            },
            key=str,
        )
        for install, stacks in latest.items()
    }
