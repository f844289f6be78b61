"""Find runs in results folders, and gather their shards."""

import math
from datetime import UTC, datetime
from pathlib import Path

from repro.errors import InputError
from repro.records import Opened
from repro.store.reader import JOURNAL, STAMP, read_header
from repro.store.run import Run, load_run

# Shards with no label to tie them belong to different nights if they start this far apart.
_SAME_NIGHT = 12 * 3600


def find_runs(
    *paths: Path, before: float = math.inf, damaged: list[str] | None = None
) -> list[list[Path]]:
    """The runs in results folders, oldest first, each with the folders of its shards.

    One whose first line cannot be read is an error, unless there is a `damaged` to list it in.
    """
    headers: dict[Path, Opened] = {}
    for folder in dict.fromkeys(folder for path in paths for folder in run_folders(path)):
        try:
            if header := read_header(folder):
                headers[folder] = header
        except InputError as error:
            if damaged is None:
                raise
            damaged.append(str(error))
    runs: list[list[Path]] = []
    gathering: dict[object, list[Path]] = {}
    for folder in sorted(headers, key=lambda folder: headers[folder].started):
        header = headers[folder]
        key = (header.label, header.digest, header.shard[1]) if header.shard else folder
        shards = gathering.get(key)
        if not shards or not _belongs(header, [headers[each] for each in shards]):
            shards = gathering[key] = []
            runs.append(shards)
        shards.append(folder)
    runs.sort(key=lambda shards: headers[shards[-1]].started)
    return [shards for shards in runs if headers[shards[0]].started < before]


def _belongs(shard: Opened, others: list[Opened]) -> bool:
    """A shard number that comes again starts the next run, whose others are then missing."""
    if any(other.shard == shard.shard for other in others):
        return False
    return bool(shard.label) or shard.started - others[-1].started < _SAME_NIGHT


def run_folders(path: Path) -> list[Path]:
    """Each once, though a link such as `latest` may lead to it too."""
    path = path.parent if path.name == JOURNAL else path
    # Nights and downloaded CI artifacts put each results folder one level down.
    journals = [*path.glob(JOURNAL)] or [*path.glob(f"*/{JOURNAL}"), *path.glob(f"*/*/{JOURNAL}")]
    return list(dict.fromkeys(journal.parent.resolve() for journal in journals))


def load_latest(*paths: Path) -> Run:
    """A run's folder, or the latest run in a results folder. Several paths hold shards."""
    each_latest = [_latest(path) for path in paths]
    if len(paths) == 1:
        return load_run(each_latest[0])
    latest = find_runs(*paths)[-1]
    headers = [header for shards in each_latest if (header := read_header(shards[0]))]
    parts = {(header.digest, header.shard and header.shard[1]) for header in headers}
    if any(shards != latest for shards in each_latest) and (len(parts) > 1 or not headers[0].shard):
        raise InputError("these are not the shards of one run; give one run, or all of its shards")
    return load_run(latest)


def _latest(path: Path) -> list[Path]:
    if not (runs := find_runs(path)):
        raise InputError(f"{path}: no run here; give a results folder, or make one: repro run")
    if void := void_after(path, runs[-1][-1]):
        raise InputError(f"{void}: the latest run recorded nothing; name another run")
    return runs[-1]


def void_after(results: Path, run: Path) -> Path | None:
    """The folder of a later run or night that recorded nothing, as after a full disk.

    The run before it must not stand in for it.
    """
    header, results = read_header(run), results.resolve()
    if not header or results == run or not results.is_dir():
        return None
    begun = {
        file.parent
        for name in (JOURNAL, "lock")
        for depth in ("*", "*/*")
        for file in results.glob(f"{depth}/{name}")
    }
    by_night = run.parent != results
    nights = {
        folder
        for folder in results.glob("*/")
        if folder.is_dir() and not run_folders(folder) and (by_night or not any(folder.iterdir()))
    }
    later = [folder for folder in begun | nights if _began(folder) >= int(header.started)]
    return next((f for f in later if not ((f / JOURNAL).exists() and read_header(f))), None)


def _began(folder: Path) -> float:
    """By its name if it can be, since a copy has a new time."""
    try:
        return datetime.strptime(folder.name[:15], STAMP).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return folder.stat().st_mtime
