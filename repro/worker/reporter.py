"""Report steps, losses and memory, without making the device synchronise."""

from __future__ import annotations

import ctypes
import faulthandler
import math
import os
import sys
import time
from typing import TYPE_CHECKING, Callable

from .events import Events
from .job import Stop

if TYPE_CHECKING:
    from .job import Json


class OutOfTime(Exception):
    """This attempt's share of the time budget is spent."""


class Reporter:
    def __init__(self, events: Events, job: Json) -> None:
        self.send = events.send
        self.steps, self.phase = 0, "startup"
        self.device_bytes: Callable[[], int | None] = lambda: None
        self._limits = job["limits"]
        self._deadline = time.monotonic() + (math.inf if job["budget"] is None else job["budget"])
        self._next_sample = 1
        self._armed = (0.0, "")
        self._expect_within("startup")

    def enter(self, phase: str) -> None:
        self.phase = phase
        self.send(phase=phase)
        self._expect_within({"training": "startup", "check": "check", "exit": "stall"}[phase])

    def alive(self) -> None:
        self.send()
        self._expect_within("stall")

    def step(self, loss: float | None) -> None:
        self.steps += 1
        if self.steps < self._next_sample:
            self.send(step=self.steps)
        else:
            # Ever sparser: a million steps give about 700 samples.
            self._next_sample = self.steps + max(1, self.steps // 64)
            sample = [self.steps, time.perf_counter(), _host_bytes(), self.device_bytes()]
            self.send(step=self.steps, sample=sample)
        self._expect_within("stall")
        if loss is not None:
            self.require_possible(loss)
        if time.monotonic() > self._deadline:
            raise OutOfTime

    def require_possible(self, loss: float, name: str = "loss") -> None:
        """No loss in use can be negative, beyond rounding."""
        if not -1e-3 < loss < math.inf:
            raise Stop("wrong-result", f"the {name} is {loss} at step {self.steps:,}")

    def _expect_within(self, limit: str) -> None:
        """Windows has no signal that asks for the stacks, so they are dumped on a timer."""
        if sys.platform == "win32":
            seconds = self._limits[limit]
            since, armed_for = self._armed
            if limit != armed_for or time.monotonic() - since > seconds / 20:
                self._armed = (time.monotonic(), limit)
                faulthandler.dump_traceback_later(0.9 * seconds)


def _host_bytes() -> int | None:
    if sys.platform == "win32":
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS; [2] is the working set
        ctypes.windll.psapi.GetProcessMemoryInfo(
            ctypes.c_void_p(-1), counters, ctypes.sizeof(counters)
        )
        return counters[2] or None
    if sys.platform != "linux":
        return None
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
