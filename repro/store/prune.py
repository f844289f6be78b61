"""Delete old runs' logs. Their records stay."""

import contextlib
from pathlib import Path

from filelock import FileLock, Timeout

from repro.errors import InputError
from repro.records import Ended
from repro.store.finding import find_runs
from repro.store.reader import read_records


def prune_logs(results: Path, keep: int) -> tuple[int, int]:
    """How many logs were deleted, and their size. A lost attempt's log is all that it has."""
    if not (runs := find_runs(results)):
        raise InputError(f"{results}: no run here")
    count = freed = 0
    for folder in [folder for run in runs[: max(0, len(runs) - keep)] for folder in run]:
        with contextlib.suppress(Timeout), FileLock(folder / "lock", blocking=False):
            records = read_records(folder)[0]
            ended = {record.attempt.log for record in records if isinstance(record, Ended)}
            for log in folder.glob("logs/*.log"):
                if f"logs/{log.name}" in ended:
                    count, freed = count + 1, freed + log.stat().st_size
                    log.unlink()
    return count, freed
