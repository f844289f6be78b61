"""The part of a run that exists once, however many processes make its attempts."""

import threading

from repro.cases.case import Case
from repro.records.journal import Checkpoint, Ended, Finding, Planned, Record, Started
from repro.runner.schedule import Budget
from repro.runner.settings import Request
from repro.store.journal import Journal
from repro.store.run import is_finished


class Audience:
    """Is told what happens, to show it. This one shows nothing."""

    def found(self, finding: Finding) -> None: ...

    def started(self, attempt_id: str, case: Case) -> None: ...

    def progressed(self, attempt_id: str, state: Checkpoint) -> None: ...

    def ended(self, attempt_id: str) -> None: ...


class Recorder:
    """An xdist worker calls its methods through a channel."""

    def __init__(self, journal: Journal, request: Request, audience: Audience) -> None:
        self.journal, self.budget = journal, Budget(request.header.budget)
        self.hosts: list[str] = []  # where every host runs every case
        self._request, self._audience = request, audience
        self._mutex = threading.Lock()
        self._planned: dict[str, Case] = {}
        self._findings: set[Finding] = set()

    def append(self, record: Record) -> None:
        """Returns once it is on disk."""
        if isinstance(record, Planned):
            self._plan(record.cases)
            return
        self.journal.append(record)
        if isinstance(record, Started):
            self._audience.started(record.attempt.id, self._planned[record.attempt.case])
        elif isinstance(record, Ended):
            self._audience.ended(record.attempt.id)
        elif isinstance(record, Finding) and record not in self._findings:
            self._findings.add(record)
            self._audience.found(record)

    def _plan(self, cases: list[Case]) -> None:
        with self._mutex:
            # Every xdist worker plans the same.
            if new := [case for case in cases if case.id not in self._planned]:
                ids = {case.id for case in new}
                every = [] if self._planned else self._request.cases + self._request.others
                others = [each.without_secrets() for each in every if each.id not in ids]
                stored = [each.without_secrets() for each in new]
                self.journal.append(Planned(stored, self.hosts, others))
            self._planned |= {case.id: case for case in new}
            earlier, header = self._request.earlier, self._request.header
            waiting = [c for c in new if not is_finished(earlier.get(c.id, []), header)]
            self.budget.cases += sum(not case.unsupported for case in waiting)

    def save(self, attempt_id: str, state: Checkpoint, output: tuple[int, bytes] | None) -> None:
        self.journal.save(attempt_id, state, output)
        self._audience.progressed(attempt_id, state)

    def store(self, path: str, script: str) -> None:
        self.journal.store(path, script)

    def retired(self) -> dict[str, str]:
        """GPUs that are out of the run, with the reason."""
        return self.journal.retired()

    def share(self, host: str | None) -> float:
        return self.budget.share(host)
