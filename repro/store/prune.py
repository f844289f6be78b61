"""Delete old runs' logs and captures. Their records stay."""

import contextlib
import shutil
from pathlib import Path

from filelock import FileLock, Timeout

from repro.common.errors import InputError
from repro.records.journal import Ended
from repro.store.finding import find
from repro.store.reader import LOCK, read_records
from repro.watch.captures import CAPTURES


def prune_logs(results: Path, keep: int) -> tuple[int, int]:
    """How many logs were deleted, and their size with that of the captures.

    A log stays if it is all that is left of its attempt: one that was lost, or whose line in the
    journal is damaged.
    """
    found = find(results)
    if not (found.runs or found.unreadable):
        raise InputError(f"{results}: no run here")
    old = [folder for run in found.runs[: max(0, len(found.runs) - keep)] for folder in run]
    count = freed = 0
    for folder in old + [copy for copy, original in found.copies.items() if original in old]:
        with contextlib.suppress(Timeout), FileLock(folder / LOCK, blocking=False):
            records = read_records(folder).records
            ended = {record.attempt.log for record in records if isinstance(record, Ended)}
            for log in folder.glob("logs/*.log"):
                if f"logs/{log.name}" in ended:
                    count, freed = count + 1, freed + log.stat().st_size
                    log.unlink()
            freed += sum(path.stat().st_size for path in folder.glob(f"{CAPTURES}/*/*"))
            shutil.rmtree(folder / CAPTURES, ignore_errors=True)
    return count, freed
