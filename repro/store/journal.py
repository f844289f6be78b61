"""Write a run's folder: the journal, and each attempt's log and checkpoint."""

import contextlib
import errno
import os
import platform
import secrets
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from repro.cases.case import Case
from repro.cases.variables import starred
from repro.common.errors import InputError, StorageError
from repro.isolation.progress import SCRIPTS
from repro.records.journal import (
    Attempt,
    Checkpoint,
    Closed,
    Ended,
    Opened,
    Planned,
    Problem,
    Record,
    Resumed,
    Started,
)
from repro.records.observed import CutOff, Lost
from repro.store.reader import (
    JOURNAL,
    LOCK,
    NO_END,
    STAMP,
    UNWRITTEN,
    checkpoint_path,
    end_of_unended,
    read_records,
    unsupervised,
)

_SYNC_INTERVAL = 2.0


class Journal:
    """The only writer of a run. xdist's threads share it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.error: StorageError | None = None
        self._mutex = threading.RLock()
        self._cases: dict[str, Case] = {}
        self._open: dict[str, Attempt] = {}
        self._abandoned: set[str] = set()
        self._retired: dict[str, str] = {}
        self._synced: dict[str, float] = {}
        self._lock = FileLock(folder / LOCK, thread_local=False)
        with self._storing():
            try:
                (folder / "logs").mkdir(parents=True, exist_ok=True)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise
                why = f"results cannot be written to {folder.parent}: {error.strerror}"
                raise InputError(f"{why}; give another --results") from None
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                raise InputError(f"{folder}: this run is still going") from None

    @classmethod
    def create(cls, results: Path, header: Opened) -> Self:
        stamp = datetime.fromtimestamp(header.started, UTC).strftime(STAMP)
        self = cls(results.absolute() / f"{stamp}-{secrets.token_hex(2)}")
        self.append(replace(header, machine=header.machine or platform.node()))
        sync_folder(self.folder)
        sync_folder(self.folder.parent)
        return self

    @classmethod
    def resume(cls, folder: Path) -> Self:
        self = cls(folder)
        records, intact, damage = read_records(folder)
        if damage:
            self._lock.release()
            raise InputError(damage)
        with self._storing():
            os.truncate(folder / JOURNAL, intact)
        for record in records:
            self._follow(record)
        self._retired.clear()  # they are probed again
        self.abandon(list(self._open), end_of_unended(folder))
        (folder / UNWRITTEN).unlink(missing_ok=True)
        self.append(Resumed(time.time()))
        return self

    def append(self, record: Record) -> None:
        with self._mutex, self._storing():
            if isinstance(record, Ended) and record.attempt.id in self._abandoned:
                return
            if isinstance(record, Ended) and record.attempt.log:
                self._write(self.folder / record.attempt.log, None, b"", sync=True)
            self._write(self.folder / JOURNAL, None, msgspec.json.encode(record) + b"\n", sync=True)
            self._follow(record)
            if isinstance(record, Started):
                self._write(self.folder / str(record.attempt.log), None, b"", sync=False)
            elif isinstance(record, Ended) and record.attempt.log:
                checkpoint_path(self.folder, record.attempt).unlink(missing_ok=True)
                last = f"{SCRIPTS}/{record.attempt.id}-last.py"
                if not any(each.script == last for each in record.attempt.broken):
                    (self.folder / last).unlink(missing_ok=True)

    def _follow(self, record: Record) -> None:
        match record:
            case Planned(cases):
                self._cases |= {case.id: case for case in cases}
            case Started(attempt):
                self._open[attempt.id] = attempt
            case Ended(attempt):
                self._open.pop(attempt.id, None)
                self._synced.pop(attempt.id, None)
            case Problem(message, str(gpu_uuid)):
                self._retired[gpu_uuid] = message

    def save(self, attempt_id: str, state: Checkpoint, output: tuple[int, bytes] | None) -> None:
        """Store a running attempt's state, and its output from an offset on."""
        with self._mutex, self._storing():
            if not (attempt := self._open.get(attempt_id)):
                return
            due = time.monotonic() - self._synced.get(attempt_id, 0) > _SYNC_INTERVAL
            sync = due or state.trouble is not None  # the machine may be about to go with its card
            if sync:
                self._synced[attempt_id] = time.monotonic()
            if output or sync:
                self._write(self.folder / str(attempt.log), *(output or (None, b"")), sync=sync)
            # Of fixed size and within one page, so that it is never seen half written.
            padded = msgspec.json.encode(state).ljust(4096)
            self._write(checkpoint_path(self.folder, attempt), 0, padded, sync=sync)

    def store(self, path: str, script: str) -> None:
        with self._mutex, self._storing():
            (self.folder / path).parent.mkdir(exist_ok=True)
            (self.folder / path).write_text(script, "utf-8")

    def retired(self) -> dict[str, str]:
        """GPUs that are out of the run, with the reason."""
        with self._mutex:
            return dict(self._retired)

    def abandon(self, attempt_ids: list[str], end: CutOff | Lost) -> list[Attempt]:
        """End those of these attempts that are open, since their supervisor never will."""
        with self._mutex:
            ended = []
            for started in filter(None, map(self._open.get, attempt_ids)):
                attempt = unsupervised(self.folder, started, self._cases[started.case], end)
                self.append(Ended(attempt))
                self._abandoned.add(attempt.id)
                ended.append(attempt)
            return ended

    def close(
        self,
        stopped: str | None = None,
        *,
        interrupted: bool = False,
        unavailable: tuple[str, ...] = (),
    ) -> None:
        """`stopped` is why it ends early. Open attempts are lost, unless it was interrupted."""
        reason = stopped or NO_END.reason
        try:
            self.abandon(list(self._open), CutOff(reason) if interrupted else Lost(reason))
            self.append(Closed(time.time(), stopped and starred(stopped), unavailable))
        finally:
            self._lock.release()

    @staticmethod
    def _write(path: Path, offset: int | None, data: bytes, *, sync: bool) -> None:
        path.touch()
        with path.open("ab" if offset is None else "r+b") as file:
            if offset:
                file.seek(offset)
            file.write(data)
            file.flush()
            if sync:
                os.fsync(file.fileno())

    @contextlib.contextmanager
    def _storing(self) -> Iterator[None]:
        if self.error:  # a later record would follow a torn one
            raise self.error
        try:
            yield
        except OSError as error:
            with contextlib.suppress(OSError):  # an empty file needs no room
                (self.folder / UNWRITTEN).touch()
            self.error = StorageError(f"cannot write results to {self.folder}: {error.strerror}")
            raise self.error from None


def sync_folder(folder: Path) -> None:
    """New names must survive a power cut too. Windows and some network file systems refuse."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
