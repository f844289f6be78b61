"""The runs beside a run, read one at a time so that a year of them fits in memory."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from repro.analysis.evidence import can_stand_for, on_stacks, same_work
from repro.analysis.rates import Exposure, exposure
from repro.analysis.verdict import STATUSES, conclude, status, verdict
from repro.errors import InputError, NothingToRunError
from repro.records import Attempt
from repro.store.finding import find_runs
from repro.store.run import Run, load_run


@dataclass(frozen=True)
class RunSummary:
    name: str
    started: float
    headline: str
    drivers: str
    statuses: dict[str, str]  # the worst of each model and framework


@dataclass
class History:
    runs: list[RunSummary] = field(default_factory=list)  # the run itself is the last
    exposure: dict[str, Exposure] = field(default_factory=dict)  # pooled, by case
    unreadable: list[str] = field(default_factory=list)


def earlier_runs(run: Run, results: Path | None = None) -> list[list[Path]]:
    folders = {results} if results else {folder.parent for folder in run.folders}
    return find_runs(*folders, before=run.header.started)


def read_history(run: Run, results: Path | None = None) -> History:
    """Exposure adds up over the same case, doing the same work, on the same stack."""
    history = History()
    wanted = {
        key: (run.cases[attempts[0].case], {a.stack for a in attempts if a.ran})
        for key, attempts in run.by_key().items()
    }

    def add(past: Run) -> None:
        groups = past.by_key()
        for key in groups.keys() & wanted.keys():
            (case, stacks), then = wanted[key], past.cases[groups[key][0].case]
            if same_work(then, case):
                gained = exposure(on_stacks(groups[key], stacks))
                history.exposure[key] = history.exposure.get(key, Exposure()) + gained
        history.runs.append(_summary(past, groups))

    for folders in earlier_runs(run, results):
        try:
            add(load_run(folders))
        except InputError as error:  # an old run's damage must not hide tonight's result
            history.unreadable.append(f"left out of the history: {error}")
    add(run)
    return history


def _summary(run: Run, groups: dict[str, list[Attempt]]) -> RunSummary:
    rows = defaultdict(list)
    for attempts in groups.values():
        case = run.cases[attempts[0].case]
        rows[case.name, case.framework].append(status(attempts))
    _, headline = conclude(run, chain(*rows.values()))
    return RunSummary(
        name=run.name,
        started=run.header.started,
        headline=headline,
        drivers=", ".join(sorted({a.stack.driver for a in run.attempts if a.stack.driver})),
        statuses={
            f"{name} {framework or ''}".strip(): min(set(statuses), key=STATUSES.index)
            for (name, framework), statuses in rows.items()
        },
    )


def last_good(results: Path, new: Run) -> Run:
    for folders in reversed(earlier_runs(new, results)):
        with contextlib.suppress(InputError):
            run = load_run(folders)
            names = {Path(each.header.matrix).name.lower() for each in (run, new)}
            if len(names) == 1 and can_stand_for(run, new) and verdict(run).exit_code == 0:
                return run
    raise NothingToRunError(
        f"{results}: no earlier run of this whole matrix passed without a baseline"
    )
