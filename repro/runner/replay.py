"""Attempts for a search. It resumes by starting over, with recorded attempts answering first."""

import contextlib
import dataclasses
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from repro.analysis.worth import attempts_of, bearing
from repro.cases.case import Case
from repro.common.errors import NothingToRunError
from repro.outcomes.vocabulary import Signature
from repro.records.journal import Attempt, Watched
from repro.runner.run import OpenRun, open_run
from repro.runner.schedule import OUT_OF_TIME, allowance
from repro.runner.settings import RunnerSettings
from repro.store.finding import load_runs
from repro.store.run import Run


class OutOfTimeError(Exception):
    pass


class UnhealthyCardError(NothingToRunError):
    pass


@dataclasses.dataclass(frozen=True)
class Search:
    """Where a search keeps its attempts, how it makes them, and until when."""

    folder: Path
    settings: RunnerSettings
    deadline: float  # by time.monotonic
    say: Callable[[str], None]

    @contextlib.contextmanager
    def open(
        self,
        name: str,
        case: Case,
        since: float = 0.0,
        watched: Watched | None = None,
        shared: Sequence[Run] = (),
    ) -> Iterator["Replay"]:
        """Another search's attempts answer first, then its own from `since` on.

        `watched` gives a program's install.
        """
        own = [run for run in load_runs(self.folder / "runs") if run.header.started >= since]
        earlier = [*shared, *own]
        with open_run(self.folder / "runs", name, case, self.settings) as run:
            yield Replay(run, earlier, self, watched)


class Replay:
    def __init__(
        self, run: OpenRun, earlier: Sequence[Run], search: Search, watched: Watched | None
    ) -> None:
        self._run, self._earlier, self._watched = run, earlier, watched
        self._say, self._deadline = search.say, search.deadline
        self._recorded: dict[str, deque[Attempt]] = {}
        self._planned: set[str] = set()

    def attempt(
        self, case: Case, chased: Signature | None, card: str | None = None, spawned: bool = False
    ) -> Attempt:
        """One that ran. Cases that differ in `card` or `spawned` must differ in their names."""
        if case.id not in self._recorded:
            # Half of what is left, so that a slow download leaves time for other attempts.
            left = max(1.0, (self._deadline - time.monotonic()) / 2)
            self._run.request.settings.environments.overlay(case, left)
            self._recorded[case.id] = deque(self._evidence(case, chased, card))
        if recorded := self._recorded[case.id]:
            return recorded.popleft()
        return self._make(
            case.without_check() if chased and not chased.needs_check else case, card, spawned
        )

    def _evidence(
        self, case: Case, chased: Signature | None, card: str | None
    ) -> Iterator[Attempt]:
        """A case's first lost attempt may have been our own death. Its second is its own doing."""
        forgiven = False
        for run in self._earlier:
            stacks = self._run.stacks(case, None if case.training else self._watched)
            for attempt in attempts_of(run, case, stacks + self._run.stacks(case)):
                then = run.cases[attempt.case]
                says = bearing(attempt, then, chased)
                if then.name != case.name or card not in (None, attempt.stack.gpu_uuid):
                    continue
                if attempt.outcome == "lost" and says != "shows" and not forgiven:
                    forgiven = True
                    self._say(f"an attempt of {case.id} was lost, so it is tried once more")
                elif says != "none":
                    yield attempt

    def _make(self, case: Case, card: str | None, spawned: bool) -> Attempt:
        if time.monotonic() >= self._deadline:
            raise OutOfTimeError
        self._require_health()
        if case.id not in self._planned:
            self._planned.add(case.id)
            self._run.plan([case])
            self._say(f"trying {case.id}")
        with self._run.lease(case, card) as placement:
            allowed = allowance(case, max(0.0, self._deadline - time.monotonic()))
            assert allowed
            placement = dataclasses.replace(placement, spawned=spawned)
            attempt = self._run.attempt(case, placement, allowed)
        if attempt.cut_short or attempt.reason == OUT_OF_TIME:
            raise OutOfTimeError
        if not attempt.ran:
            self._require_health()
            raise NothingToRunError(f"{case.id} did not run: {attempt.reason}")
        return attempt

    def _require_health(self) -> None:
        if retired := self._run.recorder.retired():
            raise UnhealthyCardError(next(iter(retired.values())))
