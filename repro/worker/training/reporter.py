"""Tell the supervisor what an attempt does, without making the device synchronise."""

from __future__ import annotations

import ctypes
import math
import os
import sys
import time
from typing import Callable

from ..channel import as_line
from ..protocol import (
    Alive,
    Broken,
    Entered,
    Event,
    Order,
    Phase,
    Proof,
    Proved,
    Sampled,
    Stepped,
    Stop,
)

# Encoding each anew would show in steps of 1 ms.
_STEPPED = as_line(Stepped(0)).replace(b"0", b"%d")


class OutOfTime(Exception):
    """Ends training early, with what it has done so far."""


class Reporter:
    def __init__(self, order: Order, write: Callable[[bytes], object]) -> None:
        self.steps, self.witness, self.chased = 0, order.witness, order.chased
        self.phase: Phase = "startup"
        self.proof: Proof | None = None
        self.errors: dict[str, float] = {}  # the check's worst, relative to each tensor's scale
        self.broken: dict[str, Broken] = {}
        self.device_bytes: Callable[[], int | None] = lambda: None
        self._write, self._next_sample = write, 1
        self.has_deadline = order.stop_after is not None
        self._deadline = time.monotonic() + (
            math.inf if order.stop_after is None else order.stop_after
        )

    def send(self, event: Event) -> None:
        self._write(as_line(event))

    def enter(self, phase: Phase) -> None:
        self.phase = phase
        self.send(Entered(phase))

    def proved(self, proof: Proof, first_loss: float) -> None:
        self.proof = proof
        self.send(Proved(proof, first_loss))

    def step(self, loss: float | None) -> None:
        """`loss` is None where the case does not wait for it."""
        self.steps += 1
        if self.steps < self._next_sample:
            self._write(_STEPPED % self.steps)
        else:
            # Ever sparser: a million steps give about 700 samples.
            self._next_sample = self.steps + max(1, self.steps // 64)
            self.send(Sampled(self.steps, time.perf_counter(), _host_bytes(), self.device_bytes()))
        if loss is not None:
            self.require_possible(loss)
        if time.monotonic() > self._deadline:
            raise OutOfTime

    def validated(self, loss: float) -> None:
        self.require_possible(loss, "validation loss")
        self.send(Alive())

    def require_possible(self, loss: float, name: str = "loss") -> None:
        """No loss in use can be negative, beyond rounding."""
        if not -1e-3 < loss < math.inf:
            where = f"the {name} is {loss} at step {self.steps:,}"
            self.broke("loss-possible", where)
            raise Stop("wrong-result", where)

    def measured(self, kind: str, error: float) -> None:
        self.errors[kind] = max(error, self.errors.get(kind, 0.0))

    def broke(self, property: str, where: str) -> None:
        """Each property is told once, at the first place where it broke."""
        if property not in self.broken:
            self.tell(Broken(property, where))

    def tell(self, broken: Broken) -> None:
        self.broken[broken.key()] = broken
        print(f"wrong-result: {broken}", flush=True)
        self.send(broken)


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
