"""Every rule about a run's time budget."""

import math
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from repro.cases.case import Case, Limits
from repro.kinds import kind_of
from repro.records import Attempt

OUT_OF_TIME = "the time budget ran out"
_OVERRUN_SLACK = 5.0


class Budget:
    """Shares a run's time between its cases. What one does not use goes to those after it."""

    def __init__(self, seconds: float | None) -> None:
        self.cases = 0  # that will ask for a share
        self.parallel = 1  # how many of them run at once
        self._deadline = time.monotonic() + (seconds or math.inf)
        self._mutex = threading.Lock()
        self._given: Counter[str | None] = Counter()

    def share(self, host: str | None) -> float:
        """Seconds for the case that starts now. A `host` is one that runs every case by itself."""
        with self._mutex:
            waiting = max(1, self.cases - self._given[host])
            self._given[host] += 1
        rounds = waiting if host else math.ceil(waiting / self.parallel)
        return max(0.0, self._deadline - time.monotonic()) / rounds


@dataclass(frozen=True)
class Allowance:
    """The time that one attempt gets."""

    limits: Limits
    stop_after: float | None = None  # for a job that stops itself, and passes with what it did
    cuts_off: bool = False  # the total limit is the budget's, so reaching it is no hang


def allowance(case: Case, left: float, earlier: Sequence[Attempt] = ()) -> Allowance | None:
    """With `left` seconds of the case's share. None if a repeat would hardly end in time."""
    limits, longest = case.limits, max((attempt.seconds for attempt in earlier), default=0)
    if left == math.inf:
        return Allowance(limits)
    if earlier and left < 1.5 * longest:
        return None
    if kind_of(case).stops_itself:
        return Allowance(limits, stop_after=left)
    if earlier:  # its usual time is known now, so one that overruns the budget by far has hung
        total = max(left, 3 * longest + _OVERRUN_SLACK)
        return Allowance(replace(limits, total=min(limits.total, total)))
    return Allowance(replace(limits, total=min(limits.total, left)), cuts_off=left < limits.total)
