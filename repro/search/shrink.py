"""Run a shrink for real: sizes become cases, and attempts come from the runner and its journal."""

import contextlib
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import tomli_w
from msgspec.structs import replace

from repro.cases.axes import with_depth, with_length, with_units
from repro.cases.case import Case, Training
from repro.cases.written import as_matrix
from repro.errors import InputError, NothingToRunError
from repro.records import JOURNAL_VERSION, Attempt, Opened, Planned
from repro.results.journal import Journal
from repro.results.run import find_runs, load_run
from repro.runner.runner import Runner
from repro.runner.settings import RunnerSettings
from repro.search.shrinker import Shrinker, Size
from repro.search.state import STATE_VERSION, exclusive, load_state, save_state
from repro.vocabulary import Signature


class ShrinkState(msgspec.Struct, kw_only=True):
    version: int = STATE_VERSION
    case: Case
    chased: Signature | None = None


class _OutOfTimeError(Exception):
    pass


@dataclass(frozen=True)
class Shrunk:
    original: Size
    smallest: Size
    reproduced: bool
    finished: bool
    chased: Signature | None
    attempts: int
    matrix: Path | None


def size_of(job: Training) -> Size:
    model = job.model
    units = max(layer.units for layer in model.recurrent)
    return Size(model.depth, model.seq_length, model.batch_size, units, model.steps)


def resized(case: Case, size: Size) -> Case:
    job = case.job
    assert isinstance(job, Training)
    model = job.model if size.depth == job.model.depth else with_depth(job.model, size.depth)
    model = with_units(with_length(model, size.seq_length), size.units)
    model = replace(model, batch_size=size.batch_size, steps=size.steps)
    label = "d{}-t{}-b{}-u{}-s{}".format(*size)
    case_id = f"{case.name}-{job.framework}-{label}-{case.tier}"
    return replace(case, id=case_id, job=replace(job, model=model), expect=None, reported=False)


def shrink_case(
    case: Case,
    chased: Signature | None,
    folder: Path,
    settings: RunnerSettings,
    seconds: float,
    say: Callable[[str], None],
) -> Shrunk:
    if not isinstance(case.job, Training):
        raise InputError(f"{case.id} is a command, which has no sizes to shrink")
    folder.mkdir(parents=True, exist_ok=True)
    with exclusive(folder):
        path = folder / "shrink.json"
        state = (
            load_state(path, ShrinkState)
            if path.exists()
            else ShrinkState(case=case, chased=chased)
        )
        if state.case.fingerprint != case.fingerprint:
            raise InputError(f"{folder} holds the shrink of {state.case.id}; give another --state")
        save_state(path, state)
        with contextlib.closing(_Oracle(state, path, settings, seconds, say)) as oracle:
            shrinker = Shrinker(size_of(case.job), oracle)
            finished = False
            with contextlib.suppress(_OutOfTimeError):
                shrinker.shrink()
                finished = True
        matrix = folder / "smallest.toml" if shrinker.reproduced else None
        if matrix:
            smallest = resized(case, shrinker.smallest)
            matrix.write_text(tomli_w.dumps(as_matrix(smallest)), encoding="utf-8")
    return Shrunk(
        size_of(case.job),
        shrinker.smallest,
        shrinker.reproduced,
        finished,
        state.chased,
        oracle.asked,
        matrix,
    )


class _Oracle:
    def __init__(
        self,
        state: ShrinkState,
        path: Path,
        settings: RunnerSettings,
        seconds: float,
        say: Callable[[str], None],
    ) -> None:
        self.asked = 0
        self._state, self._path, self._say = state, path, say
        self._deadline = time.monotonic() + seconds
        self._recorded: dict[str, deque[Attempt]] = defaultdict(deque)
        chases_lost = state.chased and state.chased.outcome == "lost"
        for folders in find_runs(path.parent / "runs"):
            for attempt in load_run(folders).attempts:
                usable = attempt.ran and not attempt.cut_short
                if usable and (attempt.outcome != "lost" or chases_lost):
                    self._recorded[attempt.case].append(attempt)
        header = Opened(version=JOURNAL_VERSION, started=time.time(), matrix="shrink", digest="")
        self._journal = Journal.create(path.parent / "runs", header)
        self._runner = Runner(settings, self._journal)
        self._planned: set[str] = set()

    def __call__(self, size: Size) -> int | None:
        state, case = self._state, resized(self._state.case, size)
        recorded = self._recorded[case.id]
        attempt = recorded.popleft() if recorded else self._attempt(case)
        self.asked += 1
        if state.chased is None and attempt.failed:
            state.chased = attempt.signature
            save_state(self._path, state)
            self._say(f"chasing {state.chased}")
        failed = attempt.failed and state.chased and state.chased.matches(attempt.signature)
        return attempt.steps if failed else None

    def _attempt(self, case: Case) -> Attempt:
        if time.monotonic() >= self._deadline:
            raise _OutOfTimeError
        chased = self._state.chased
        if chased and not chased.needs_check:
            case = case.without_check()
        if case.id not in self._planned:
            self._planned.add(case.id)
            self._journal.append(Planned([case]))
            self._say(f"trying {case.id}")
        with self._runner.host.seat(case) as seat:
            attempt = self._runner.attempt(case, seat, max(0.0, self._deadline - time.monotonic()))
        if not attempt.ran:
            raise NothingToRunError(f"{case.id} did not run: {attempt.reason}")
        if attempt.cut_short:
            raise _OutOfTimeError
        return attempt

    def close(self) -> None:
        self._runner.close()
        self._journal.close(interrupted=True)
