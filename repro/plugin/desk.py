"""What the tests ask of the controller, directly or through a link."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Protocol

from repro.plugin.live import LiveLine
from repro.plugin.request import Request
from repro.records import Checkpoint, Ended, Finding, Planned, Record, Started
from repro.results.journal import Journal
from repro.results.run import is_finished
from repro.runner.host import Recorder


class Desk(Recorder, Protocol):
    def plan(self, case_ids: list[str]) -> None:
        """These are the cases that pytest has selected."""

    def share(self, host: str | None) -> float:
        """The seconds of the time budget that go to the case which starts now."""


class ControllerDesk:
    def __init__(
        self, request: Request, journal: Journal, live: LiveLine, show: Callable[[str], None]
    ) -> None:
        self.hosts: list[str] = []  # where every host runs every case
        self.parallel = 1
        self._request, self._journal, self._live, self._show = request, journal, live, show
        self._cases = {case.id: case for case in request.cases}
        self._mutex = threading.Lock()
        self._unstarted: int | None = None
        self._shares: Counter[str | None] = Counter()
        self._shown: set[Finding] = set()
        self._deadline = time.monotonic() + (request.header.budget or math.inf)

    def plan(self, case_ids: list[str]) -> None:
        with self._mutex:
            if self._unstarted is None:  # every xdist worker reports the same
                cases, request = [self._cases[each] for each in case_ids], self._request
                self._journal.append(Planned(cases, self.hosts))
                self._unstarted = sum(
                    not case.unsupported
                    and not is_finished(request.earlier.get(case.id, []), request.header)
                    for case in cases
                )

    def share(self, host: str | None) -> float:
        """Time that a case does not use goes to those after it."""
        with self._mutex:
            waiting = max(1, (self._unstarted or 0) - self._shares[host])
            self._shares[host] += 1
            rounds = math.ceil(waiting / (1 if host else self.parallel))
            return max(0.0, self._deadline - time.monotonic()) / rounds

    def append(self, record: Record) -> None:
        self._journal.append(record)
        if isinstance(record, Started):
            self._live.start(record.attempt.id, self._cases[record.attempt.case])
        elif isinstance(record, Ended):
            self._live.end(record.attempt.id)
        elif isinstance(record, Finding) and record not in self._shown:
            self._shown.add(record)
            self._show(str(record))

    def save(self, attempt_id: str, state: Checkpoint, output: tuple[int, bytes] | None) -> None:
        self._journal.save(attempt_id, state, output)
        self._live.update(attempt_id, state)

    def retired(self) -> dict[str, str]:
        return self._journal.retired()
