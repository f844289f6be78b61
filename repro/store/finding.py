"""Find runs in results folders, and gather their shards."""

import math
from pathlib import Path

from repro.errors import InputError
from repro.records import Opened
from repro.store.reader import JOURNAL, read_header
from repro.store.run import Run, load_run


def find_runs(*paths: Path, before: float = math.inf) -> list[list[Path]]:
    """The runs in results folders, oldest first, each with the folders of its shards."""
    headers: dict[Path, Opened] = {}
    for path in map(Path.resolve, paths):
        path = path.parent if path.name == JOURNAL else path
        # Downloaded CI artifacts put each results folder one level down.
        journals = [*path.glob(JOURNAL)] or [
            *path.glob(f"*/{JOURNAL}"),
            *path.glob(f"*/*/{JOURNAL}"),
        ]
        for journal in journals:
            try:
                if header := read_header(journal.parent):
                    headers[journal.parent] = header
            except InputError:
                if before == math.inf:  # among earlier runs, a damaged one is simply not found
                    raise
    runs: list[list[Path]] = []
    gathering: dict[object, list[Path]] = {}
    for folder in sorted(headers, key=lambda folder: headers[folder].started):
        header = headers[folder]
        key = (header.label, header.digest, header.shard[1]) if header.shard else folder
        shards = gathering.get(key)
        # With no label to go by, a shard number that comes again starts the next run.
        if not shards or (not header.label and header.shard in (headers[f].shard for f in shards)):
            shards = gathering[key] = []
            runs.append(shards)
        shards.append(folder)
    return [shards for shards in runs if headers[shards[0]].started < before]


def load_latest(*paths: Path) -> Run:
    """A run's folder, or the latest run in a results folder. Several paths are shards."""
    runs = find_runs(*(folder for path in paths for folder in _latest(path)))
    if len(runs) > 1:
        raise InputError("these are not the shards of one run; give one run, or all of its shards")
    return load_run(runs[0])


def _latest(path: Path) -> list[Path]:
    if not (runs := find_runs(path)):
        raise InputError(f"{path}: no run here; give a results folder or a run inside one")
    # As after a full disk. The run before it must not stand in for it. Names sort by time.
    for folder in (journal.parent for journal in path.glob(f"*/{JOURNAL}")):
        if folder.name > runs[-1][-1].name and not read_header(folder):
            raise InputError(f"{folder}: the latest run recorded nothing; name another run")
    return runs[-1]
