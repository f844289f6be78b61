"""A search's state on disk: one JSON file, replaced whole, so that it survives a kill."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
from filelock import FileLock, Timeout

from repro.errors import InputError
from repro.store.journal import sync_folder
from repro.store.reader import require_version

T = TypeVar("T")
STATE_VERSION = 1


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
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"{folder}: another command is working on this search") from None
    try:
        yield
    finally:
        lock.release()
