"""The runs beside a run, read one at a time so that a year of them fits in memory."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from repro.analysis.changes import Changes, Nights
from repro.analysis.digest import Digest, digest_of, digests
from repro.analysis.evidence import can_stand_for, same_machine, same_stack
from repro.analysis.ledger import Ledger
from repro.analysis.rates import Exposure
from repro.analysis.verdict import verdict
from repro.errors import InputError, NothingToRunError
from repro.records import Attempt, Stack
from repro.store.finding import find_runs
from repro.store.run import Run, load_run


@dataclass(frozen=True)
class LeftOut:
    """A case that a run lacks or has altered, which last failed on the same card and driver."""

    run: str
    stack: Stack
    skipped: bool  # the run took only a part of the matrix in which it failed


@dataclass
class History:
    ledger: Ledger
    runs: list[Digest] = field(default_factory=list)  # without entries; the run itself is the last
    changes: Changes = field(default_factory=Changes)
    left_out: dict[str, LeftOut] = field(default_factory=dict)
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
    return find_runs(*results or _beside(run), before=run.header.started, damaged=[])


def _beside(run: Run) -> set[Path]:
    return {folder.parent for folder in run.folders}


def read_history(run: Run, *results: Path, ledger: Ledger | None = None) -> History:
    """From these folders, or else beside it. A `ledger` may be shared with other boxes."""
    history, tonight = History(ledger or Ledger(run.cases.values())), digest_of(run)
    damaged: list[str] = []
    others = find_runs(*results or _beside(run), damaged=damaged)
    # A container gets a new host name every night, and then all the earlier runs are its own.
    here, anywhere, stacks = Nights(), Nights(), stacks_of(run.attempts)
    for past in digests((each for each in others if each[0] not in run.folders), damaged):
        later = past.started >= tonight.started
        history.ledger.add(past, only_faults=later)
        _note_left_out(history.left_out, past, run, stacks)
        if later:
            continue
        history.runs.append(replace(past, entries=[]))
        if past.hosts & tonight.hosts:
            here.add(past)
        elif not here:
            anywhere.add(past)
    history.ledger.add(tonight)
    history.runs.append(tonight)
    history.changes = (here or anywhere).changes(tonight)
    history.unreadable = [f"left out of the history: {error}" for error in damaged]
    return history


def _note_left_out(found: dict[str, LeftOut], past: Digest, run: Run, stacks: list[Stack]) -> None:
    for entry in (each for each in past.entries if each.faults or each.case in found):
        stack, now = past.stacks[entry.stack], run.cases.get(entry.case)
        if now and now.fingerprint == entry.fingerprint:
            continue
        if entry.faults and any(same_machine(stack, each) for each in stacks):
            skipped = not now and _same_matrix(past.matrix, run) and run.is_partial
            found[entry.case] = LeftOut(past.name, stack, skipped)
        elif entry.case in found and not same_stack(found[entry.case].stack, stack):
            del found[entry.case]


def _same_matrix(matrix: str, run: Run) -> bool:
    return Path(matrix).name.lower() == Path(run.header.matrix).name.lower()


def last_good(results: Path, new: Run) -> Run:
    for folders in reversed(earlier_runs(new, results)):
        with contextlib.suppress(InputError):
            run = load_run(folders)
            if (
                _same_matrix(run.header.matrix, new)
                and can_stand_for(run, new)
                and verdict(run).exit_code == 0
            ):
                return run
    raise NothingToRunError(
        f"{results}: no earlier run of this whole matrix passed without a baseline"
    )
