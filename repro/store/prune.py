"""Delete old runs' logs and captures. Their records stay."""

import contextlib
import shutil
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from filelock import FileLock, Timeout

from repro.common.errors import InputError
from repro.records.journal import Ended
from repro.store.finding import find, machine_folders
from repro.store.reader import LOCK, read_records
from repro.watch.captures import CAPTURES
from repro.watch.records import RECORD, users_of


def prune_logs(results: Path, keep: int, needed: Collection[str] = ()) -> tuple[int, int]:
    """How many logs were deleted, and their size with that of the captures and records.

    Each machine keeps its latest runs. So do the `needed` attempts keep their logs.

    A log stays if it is all that is left of its attempt: one that was lost, or whose line in the
    journal is damaged.
    """
    found = find(results)
    if not (found.runs or found.unreadable):
        raise InputError(f"{results}: no run here")
    by_machine = defaultdict(list)
    places = [each.resolve() for each in machine_folders(results)]
    for run in found.runs:
        place = next((each for each in places if run[0].is_relative_to(each)), None)
        by_machine[place, found.headers[run[0]].machine].append(run)
    old = [
        folder
        for runs in by_machine.values()
        for run in runs[: max(0, len(runs) - keep)]
        for folder in run
    ]
    count = freed = 0
    for folder in old + [copy for copy, original in found.copies.items() if original in old]:
        with contextlib.suppress(Timeout), FileLock(folder / LOCK, blocking=False):
            records = read_records(folder).records
            ended = {
                r.attempt.log
                for r in records
                if isinstance(r, Ended) and r.attempt.id not in needed
            }
            for log in folder.glob("logs/*.log"):
                if f"logs/{log.name}" in ended:
                    count, freed = count + 1, freed + log.stat().st_size
                    log.unlink()
            freed += sum(path.stat().st_size for path in folder.glob(f"{CAPTURES}/*/*"))
            shutil.rmtree(folder / CAPTURES, ignore_errors=True)
            if not any(user.exists() and user not in old for user in users_of(folder / RECORD)):
                freed += sum(path.stat().st_size for path in folder.glob(f"{RECORD}/*"))
                shutil.rmtree(folder / RECORD, ignore_errors=True)
    return count, freed
