"""The runs beside a run, read one at a time so that a year of them fits in memory."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from repro.analysis.changes import Changes, Nights
from repro.analysis.evidence import can_stand_for, on_stacks
from repro.analysis.ledger import Ledger
from repro.analysis.rates import Exposure
from repro.analysis.verdict import STATUSES, conclude, status, verdict
from repro.errors import InputError, NothingToRunError
from repro.records import Attempt, Stack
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
    ledger: Ledger
    runs: list[RunSummary] = field(default_factory=list)  # the run itself is the last
    changes: Changes = field(default_factory=Changes)
    other_hosts: set[str] = field(default_factory=set)
    # Cases of its matrix that failed on its stack and that it lacks, each with that run.
    faults_left_out: list[tuple[str, str]] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    def exposure(self, run: Run) -> dict[str, Exposure]:
        """By case: it adds up over the same case, doing the same work, on the same stack."""
        return {
            key: self.ledger.on(run.cases[own[0].case], stacks_of(own)).exposure
            for key, own in run.by_key().items()
        }


def stacks_of(attempts: Iterable[Attempt]) -> list[Stack]:
    """Those on which they ran, or had no need to."""
    return list(dict.fromkeys(a.stack for a in attempts if a.ran or a.excuse == "enough"))


def earlier_runs(run: Run, *results: Path) -> list[list[Path]]:
    """In these folders, or else beside it."""
    folders = results or {folder.parent for folder in run.folders}
    return find_runs(*folders, before=run.header.started)


def read_history(run: Run, *results: Path, ledger: Ledger | None = None) -> History:
    """A `ledger` may be shared with other boxes' histories."""
    history = History(ledger or Ledger(run.cases.values()))
    # A container gets a new host name every night, and then all the earlier runs are its own.
    here, anywhere, hosts = Nights(), Nights(), run.hosts
    for past in past_runs(earlier_runs(run, *results), history.unreadable):
        history.ledger.add(past)
        history.runs.append(_summary(past))
        history.other_hosts |= past.hosts - hosts
        if run.is_partial and _same_matrix(past, run):
            failed = [a for a in past.attempts if a.fails_run and a.case not in run.cases]
            faults = on_stacks(failed, stacks_of(run.attempts))
            history.faults_left_out += dict.fromkeys((a.case, past.name) for a in faults)
        if past.hosts & hosts:
            here.add(past)
        elif not here:
            anywhere.add(past)
    history.ledger.add(run)
    history.runs.append(_summary(run))
    history.changes = (here or anywhere).changes(run)
    return history


def past_runs(runs: Iterable[list[Path]], unreadable: list[str]) -> Iterator[Run]:
    for folders in runs:
        try:
            yield load_run(folders)
        except InputError as error:  # an old run's damage must not hide tonight's result
            unreadable.append(f"left out of the history: {error}")


def _summary(run: Run) -> RunSummary:
    rows = defaultdict(list)
    for attempts in run.by_key().values():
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


def _same_matrix(one: Run, other: Run) -> bool:
    return Path(one.header.matrix).name.lower() == Path(other.header.matrix).name.lower()


def last_good(results: Path, new: Run) -> Run:
    for folders in reversed(earlier_runs(new, results)):
        with contextlib.suppress(InputError):
            run = load_run(folders)
            if _same_matrix(run, new) and can_stand_for(run, new) and verdict(run).exit_code == 0:
                return run
    raise NothingToRunError(
        f"{results}: no earlier run of this whole matrix passed without a baseline"
    )
