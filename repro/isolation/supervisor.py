"""Watch a process until it ends or must be ended, and leave nothing behind."""

import contextlib
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec.structs import replace

from repro.cases.case import Limits
from repro.isolation.process import KeeperLostError, Process
from repro.isolation.progress import Progress
from repro.isolation.spawning import spawn
from repro.outcomes.endings import Limit
from repro.records.observed import Told

NO_LIMITS = Limits(total=math.inf, startup=None, stall=None, check=0)
_TICK = 0.1
_READ = 2**16
T = TypeVar("T")


@dataclass(frozen=True)
class Timeout:
    """The state when a limit passed. What the process does once signalled is not evidence."""

    limit: Limit
    told: Told
    output: bytes
    at: float  # seconds since the epoch


@dataclass(frozen=True)
class Ending:
    code: int | None  # None if it had to be killed, or its keeper was
    timeout: Timeout | None = None
    stopped_by: int | None = None
    survived: bool = False


class Clocks:
    """Which limit has passed, if any."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._total = self._check = self._quiet = self._own = 0.0
        self._beats = 0

    def advance(self, seconds: float, progress: Progress) -> Limit | None:
        if progress.told.phase == "check":
            self._check += seconds
            return "check" if self._check > self._limits.check else None
        self._total += seconds
        if progress.holds_it_up:  # waiting for us is no stall
            seconds = 0.0
        self._own += seconds
        self._quiet = self._quiet + seconds if progress.beats == self._beats else 0.0
        self._beats = progress.beats
        if not progress.under_way and self._own > (self._limits.startup or math.inf):
            return "startup"
        if progress.under_way and self._quiet > (self._limits.stall or math.inf):
            return "stall"
        return "total" if self._total > self._limits.total else None


def supervise(
    process: Process,
    progress: Progress,
    limits: Limits,
    tick: Callable[[], None] = lambda: None,
    decided: Callable[[Ending], None] = lambda _: None,
) -> Ending:
    """`decided` hears of the ending before the cleaning up, which an interruption may cut short."""

    def take_output(data: bytes) -> None:
        progress.holds_it_up = len(data) == _READ
        progress.take_output(data)
        progress.holds_it_up = False

    pipes = [(process.output, take_output), (process.events, progress.take_events)]
    readers = [
        threading.Thread(target=pump, args=p, daemon=True) for p in pipes if p[0] is not None
    ]
    code = timeout = stopped_by = None
    try:
        for reader in readers:
            reader.start()
        with contextlib.suppress(KeeperLostError):
            clocks, before = Clocks(limits), time.monotonic()
            while (code := process.wait(_TICK)) is None:
                progress.look(last=False)
                tick()
                now = time.monotonic()
                # A long gap means that we were suspended, which is no fault of the attempt's.
                limit, before = clocks.advance(min(now - before, 2.0), progress), now
                if limit:
                    kept = progress.output.kept()
                    timeout = Timeout(limit, progress.snapshot(), kept, time.time())
                    decided(Ending(None, timeout, stopped_by := process.stopped_by))
                    progress.locate_hang(timeout.told)
                    process.ask_to_end()
                    break
        if code in (-signal.SIGTERM, -signal.SIGINT):
            # A cancelled job signals every process. Let our own signal arrive before blaming.
            time.sleep(0.5)
        if code is not None:
            decided(Ending(code))
    finally:
        survived = not process.close()
        for reader in filter(threading.Thread.is_alive, readers):
            reader.join(5)  # a survivor could hold its pipe open for ever
        progress.look(last=True)
    return Ending(code, timeout, stopped_by if timeout else process.stopped_by, survived)


def pump(pipe: int, take: Callable[[bytes], None], close: bool = True) -> None:
    try:
        while data := os.read(pipe, _READ):
            take(data)
            if len(data) < 1024:
                time.sleep(0.02)  # take many small writes at once, and leave the CPU to the worker
    finally:
        if close:
            os.close(pipe)


@dataclass(frozen=True)
class Reply(Generic[T]):
    answers: list[T]
    ending: Ending
    output: bytes

    @property
    def answer(self) -> T | None:
        """The last that it gave."""
        return self.answers[-1] if self.answers else None


def ask(
    kind: type[T],
    command: Sequence[str],
    env: Mapping[str, str],
    seconds: float,
    folder: str | None = None,
) -> Reply[T]:
    answers: list[T] = []

    class Answers(Progress):
        def take_event(self, event: object) -> None:
            assert isinstance(event, kind)
            answers.append(event)

    progress = Answers([kind])
    ending = supervise(
        spawn(command, env, folder=folder), progress, replace(NO_LIMITS, total=seconds)
    )
    return Reply(answers, ending, progress.output.kept())
