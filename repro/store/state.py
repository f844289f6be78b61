"""A search's state on disk: one JSON file, replaced whole, so that it survives a kill."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from filelock import FileLock, Timeout

from repro.cases.case import digest
from repro.common.errors import InputError
from repro.outcomes.vocabulary import Signature
from repro.store.journal import sync_folder
from repro.store.reader import require_version

T = TypeVar("T")
STATE_VERSION = 1
TRIAGE = "triage.json"
Effect = Literal["stops", "persists", "unclear", "other-failure"]
Subject = Literal["case", "program", "rebuilt", "captured"]
Blame = Literal["program", "framework", "cudnn", "driver", "card", "unknown"]


def load_state(path: Path, kind: type[T]) -> T:
    try:
        data = path.read_bytes()
        require_version(path, data, STATE_VERSION)
        return msgspec.json.decode(data, type=kind)
    except FileNotFoundError:
        raise InputError(
            f"{path.parent}: no search has been started here; see `repro bisect start --help`"
        ) from None
    except ValueError as error:
        raise InputError(f"{path}: damaged: {error}") from None


def save_state(path: Path, state: object) -> None:
    draft = path.with_suffix(".new")
    with draft.open("wb") as file:
        file.write(msgspec.json.format(msgspec.json.encode(state)) + b"\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync_folder(path.parent)


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{folder}: another command is working on this search") from None
    try:
        yield
    finally:
        lock.release()


class Unchanged(msgspec.Struct, frozen=True, kw_only=True):
    on: Subject
    case: str  # which may have fewer steps than the one that failed
    attempts: int
    passes: int
    failures: int  # of the chased kind


class Experiment(msgspec.Struct, frozen=True, kw_only=True):
    change: str  # the matrix key
    value: Any
    on: Subject
    verdict: Effect
    attempts: int
    passes: int
    failures: int
    chance: float | None = None  # of these passes, if the change made no difference
    failure: Signature | None = None  # where that was another one
    step_seconds: float | None = None
    slowdown: float | None = None  # its time for the same data, over the unchanged case's


class Conclusion(msgspec.Struct, frozen=True):
    blame: Blame
    reason: str


class Workaround(msgspec.Struct, frozen=True, kw_only=True):
    change: str
    value: Any
    lines: list[str]
    cost: str


class Triage(msgspec.Struct, kw_only=True):
    version: int = STATE_VERSION
    case: str
    chased: Signature
    reproduced: bool = False
    finished: bool = False
    stopped: str | None = None  # why it is not finished
    unchanged: list[Unchanged] = []
    experiments: list[Experiment] = []
    not_tried: list[str] = []
    known_faults: list[str] = []  # that the failure resembles
    kernel: str | None = None  # that compute-sanitizer named
    conclusion: Conclusion = Conclusion("unknown", "it has not got far enough")
    workaround: Workaround | None = None
    next: str | None = None


def triage_folder(run: Path, case_id: str) -> Path:
    return run / "triage" / digest(case_id)


def load_triages(run: Path) -> list[Triage]:
    return [load_state(path, Triage) for path in sorted(run.glob(f"triage/*/{TRIAGE}"))]
