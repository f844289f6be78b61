"""The latest run of each box that a report is given, with its history."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from repro.analysis.history import History, read_history
from repro.analysis.ledger import Ledger
from repro.errors import InputError
from repro.store.finding import load_latest
from repro.store.reader import JOURNAL
from repro.store.run import Run


@dataclass(frozen=True)
class Box:
    name: str
    run: Run
    history: History
    folders: list[Path]  # that its history was read from


@dataclass(frozen=True)
class Fleet:
    boxes: list[Box]
    silent: dict[str, str]  # the folders with no latest run, and why

    @property
    def is_one_run(self) -> bool:
        return len(self.boxes) == 1 and not self.silent


def load_fleet(paths: Sequence[Path], history: Path | None) -> Fleet:
    """One path, or the shards of one run, give a fleet of one."""
    latest, silent = _latest_runs(list(dict.fromkeys(paths)))
    ledger = Ledger(case for run, _ in latest for case in run.cases.values())
    names = [", ".join(sorted(run.hosts)) for run, _ in latest]
    boxes = []
    for (run, own), name in zip(latest, names, strict=True):
        folders = [*map(_results_of, own), *filter(None, [history])]
        if not name or names.count(name) > 1:
            name = f"{name} ({own[0]})" if name else str(own[0])
        boxes.append(Box(name, run, read_history(run, *folders, ledger=ledger), folders))
    return Fleet(boxes, silent)


def _latest_runs(paths: list[Path]) -> tuple[list[tuple[Run, list[Path]]], dict[str, str]]:
    runs, silent = {}, {}
    for path in paths:
        try:
            runs[path] = load_latest(path)
        except InputError as error:
            if not path.is_dir():
                raise
            silent[str(path)] = str(error).removeprefix(f"{path}: ")
    if len(runs) > 1 and any(run.missing_shards for run in runs.values()):
        with contextlib.suppress(InputError):
            merged = load_latest(*runs)
            # Otherwise these are several boxes' runs, and the latest must not stand in for all.
            if merged.missing_shards or all(r.folders[0] in merged.folders for r in runs.values()):
                return [(merged, list(runs))], silent
    # Of one box's runs in one results folder, the earlier are its history.
    by_box = {
        (_results_of(path), frozenset(run.hosts)): (run, [path])
        for path, run in sorted(runs.items(), key=lambda item: item[1].header.started)
    }
    return sorted(by_box.values(), key=lambda each: each[1]), silent


def _results_of(path: Path) -> Path:
    folder = (path.parent if path.name == JOURNAL else path).resolve()
    return folder.parent if (folder / JOURNAL).exists() else folder
