"""The processes and threads of a watched program: what each did last, and which died first."""

import contextlib
import re
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from repro.outcomes.endings import is_crash
from repro.watch.calls import feeds
from repro.worker.protocol import Call, own_frame

_SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
}
_FATAL = re.compile(rf"Fatal Python error: ({'|'.join(_SIGNALS)})")
_CURRENT = re.compile(r"Current thread (0x\w+).*\n((?:  .*\n?)*)")
FRAME = re.compile(r'File "(.*)", line (\d+) in (.*)')
_LONGEST_DUMP = 2**16
_MOST_THREADS, _LONGEST_CHAIN = 1000, 24
# A process that vanished longer before the failure was probably ended on purpose.
_RECENT = 30.0


@dataclass
class Activity:
    """A thread's last call, or all those of a compiled step."""

    calls: tuple[Call, ...]
    compiled: bool
    backward: bool
    number: int  # rises with each call of the program
    returned: bool = False
    capture: str | None = None
    unconfirmed: list[Call] = field(default_factory=list)  # new, and only expected to use cuDNN
    layer: int = 0


@dataclass(frozen=True)
class Death:
    at: float
    signal: int | None = None  # of a crash: its exit code, negated
    thread: int | None = None
    frame: str | None = None
    silent: bool = False  # it is gone without a word, as after SIGKILL


@dataclass
class WatchedProcess:
    pid: int
    dump: Path | None = None  # to which its faulthandler writes
    rank: int | None = None
    cell: str | None = None
    threads: dict[int, Activity] = field(default_factory=dict)
    death: Death | None = None
    has_left: bool = False
    is_gone: bool = False
    dumped: str = ""
    steps: int = 0
    calls: int = 0
    _exit_code: Callable[[], int] = int  # only Windows gives that of another's child
    _stepped: set[int] = field(default_factory=set)  # the optimizers of this step
    _seen: set[int] = field(default_factory=set)
    recent: deque[int] = field(default_factory=lambda: deque(maxlen=64))  # each update's step
    chain: dict[object, Call] = field(default_factory=dict)  # the latest, by layer

    def join(self, dump: str, rank: int | None) -> None:
        self.dump, self.rank = Path(dump), rank
        self.is_gone = self.has_left = False  # a process id may come again
        if sys.platform == "win32":
            from repro.isolation.windows import Status

            self._exit_code = Status(self.pid).take

    def note_call(self, thread: int, activity: Activity) -> None:
        self.threads.pop(thread, None)
        self.threads[thread] = activity
        if len(self.threads) > _MOST_THREADS:
            del self.threads[next(iter(self.threads))]

    def note_step(self, optimizer: int) -> None:
        """All the optimizers of a step make one."""
        takes_over = optimizer not in self._seen and self.steps > 1  # as for the next model
        if not self._stepped or optimizer in self._stepped or takes_over:
            self.steps, self._stepped = self.steps + 1, set()
        self._stepped.add(optimizer)
        self._seen.add(optimizer)
        self.recent.append(self.steps)
        self.chain = {}

    def chains(self, activity: Activity) -> Iterator[tuple[Call, ...]]:
        """Those that end in each of its calls."""
        self.chain = {} if activity.compiled or activity.backward else self.chain
        for number, call in enumerate(() if activity.backward else activity.calls):
            layer, last = (activity.layer, number), next(reversed(self.chain.values()), None)
            if layer in self.chain or len(self.chain) >= _LONGEST_CHAIN or not feeds(last, call):
                self.chain = {}
            self.chain[layer] = call
            yield tuple(self.chain.values())

    def look(self, last: bool = False) -> None:
        """See whether it has died. Once it is gone, its dump is read for the last time."""
        if self.is_gone or not self.dump:
            return
        self.is_gone = last or not _is_alive(self.pid)
        written = time.time()
        with contextlib.suppress(OSError), self.dump.open(errors="replace") as file:
            self.dumped = file.read(_LONGEST_DUMP)
            written = self.dump.stat().st_mtime if self.dumped else written
            if fatal := _FATAL.search(self.dumped):
                self.death = _crash(self.dumped, signal.Signals[_SIGNALS[fatal[1]]], written)
        if self.is_gone:
            # There faulthandler also reports exceptions that are handled, and misses 0xC0000409.
            if is_crash(code := self._exit_code()) and not (self.death and self.death.signal):
                latest = self.dumped.rpartition("Windows fatal exception")[2]
                self.death = _crash(latest, -code, written)
            with contextlib.suppress(OSError):
                self.dump.unlink()
            if not (self.death or self.has_left):
                self.death = Death(time.time(), silent=True)

    def fatal_activity(self) -> Activity | None:
        if self.death and self.death.thread:
            own = self.threads.get(self.death.thread)
            # A thread that made no call may be autograd's or a graph's, at work for one that did.
            running = [each for each in self.threads.values() if not each.returned]
            waiting = [each for each in running if each.backward or each.compiled]
            return own or next(reversed(waiting), None)
        return likeliest(list(self.threads.values()))


def likeliest(activities: list[Activity]) -> Activity | None:
    return max(activities, key=lambda each: (not each.returned, each.number), default=None)


def first_to_die(processes: list[WatchedProcess], survivors: set[int]) -> WatchedProcess | None:
    """A crash before all else: the others' errors and deaths are what followed from it.

    A launcher ended the `survivors`, which can be gone by the same look as the one that died.
    """
    deaths = {each.pid: each.death for each in processes if each.death}
    end = max((death.at for death in deaths.values()), default=0)
    telling = [
        each
        for each in processes
        if each.death and (each.threads or not each.death.silent)
        if not each.death.silent or end - each.death.at < _RECENT
    ]

    def order(process: WatchedProcess) -> tuple[bool, bool, float]:
        death = deaths[process.pid]
        return not death.signal, death.silent and process.pid in survivors, death.at

    return min(telling, key=order, default=None)


def _crash(dump: str, number: int, at: float) -> Death:
    if not (current := _CURRENT.search(dump)):
        return Death(at, number)
    return Death(at, number, int(current[1], 16), own_frame(FRAME.findall(current[2])))


def _is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
