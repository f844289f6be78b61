"""Run a shrink for real: sizes become cases, and attempts come from the runner and its journal."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from repro.analysis.evidence import bearing, evidence, same_work
from repro.cases.axes import AXES
from repro.cases.case import Case, Training
from repro.cases.vary import vary
from repro.cases.writer import matrix_text
from repro.errors import InputError, NothingToRunError
from repro.records import Attempt
from repro.runner.budget import allowance
from repro.runner.run import OpenRun, open_run
from repro.runner.settings import RunnerSettings
from repro.search.shrinker import Shrinker, Size
from repro.store.finding import find_runs
from repro.store.run import load_run
from repro.store.state import STATE_VERSION, exclusive, load_state, save_state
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
    return Size(*(AXES[key].read(job) for key in Size._fields))


def resized(case: Case, size: Size) -> Case:
    """`size.units` is a cap: a layer that has fewer keeps them."""
    assert case.training
    if size.depth != case.training.model.depth:
        case = vary(case, depth=size.depth)
    assert case.training
    units = [min(layer.units, size.units) for layer in case.training.model.recurrent]
    sizes = {"seq_length": size.seq_length, "batch_size": size.batch_size, "steps": size.steps}
    return vary(case, units=units, **sizes)


def shrink_case(
    case: Case,
    chased: Signature | None,
    folder: Path,
    settings: RunnerSettings,
    seconds: float,
    say: Callable[[str], None],
) -> Shrunk:
    if not (job := case.training):
        raise InputError(
            f"{case.id} is a command, which has no sizes to shrink; use `repro watch` on it"
        )
    folder.mkdir(parents=True, exist_ok=True)
    with exclusive(folder):
        path = folder / "shrink.json"
        state = (
            load_state(path, ShrinkState)
            if path.exists()
            else ShrinkState(case=case.without_secrets(), chased=chased)
        )
        if not same_work(state.case, case):
            raise InputError(f"{folder} holds the shrink of {state.case.id}; give another --state")
        save_state(path, state)
        with open_run(folder / "runs", "shrink", case, settings) as run:
            oracle = _Oracle(case, state, path, run, seconds, say)
            shrinker = Shrinker(size_of(job), oracle)
            finished = False
            with contextlib.suppress(_OutOfTimeError):
                shrinker.shrink()
                finished = True
        matrix = folder / "smallest.toml" if shrinker.reproduced else None
        if matrix:
            # With its precision, so that it is the same case on either tier.
            smallest = vary(
                resized(case, shrinker.smallest), name="smallest", precision=job.precision
            )
            matrix.write_text(matrix_text([smallest]), encoding="utf-8")
    return Shrunk(
        size_of(job),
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
        case: Case,
        state: ShrinkState,
        path: Path,
        run: OpenRun,
        seconds: float,
        say: Callable[[str], None],
    ) -> None:
        self.asked = 0
        self._case, self._state, self._path, self._say = case, state, path, say
        self._deadline = time.monotonic() + seconds
        self._earlier = [load_run(folders) for folders in find_runs(path.parent / "runs")]
        self._recorded: dict[str, deque[Attempt]] = {}
        self._run = run
        self._planned: set[str] = set()

    def __call__(self, size: Size) -> int | None:
        state, case = self._state, resized(self._case, size)
        if case.id not in self._recorded:
            self._recorded[case.id] = deque(self._evidence(case))
        recorded = self._recorded[case.id]
        attempt = recorded.popleft() if recorded else self._attempt(case)
        self.asked += 1
        if state.chased is None and attempt.failed:
            state.chased = attempt.signature
            save_state(self._path, state)
            self._say(f"chasing {state.chased}")
        return attempt.steps if bearing(attempt, case, state.chased) == "shows" else None

    def _evidence(self, case: Case) -> Iterator[Attempt]:
        """From before this shrink was resumed. A lost attempt may have been our own death."""
        for run in self._earlier:
            for attempt in evidence(run, case, self._run.stacks(case)):
                says = bearing(attempt, run.cases[attempt.case], self._state.chased)
                if says != "none" and (says == "shows" or attempt.outcome != "lost"):
                    yield attempt

    def _attempt(self, case: Case) -> Attempt:
        if time.monotonic() >= self._deadline:
            raise _OutOfTimeError
        chased = self._state.chased
        if chased and not chased.needs_check:
            case = case.without_check()
        if case.id not in self._planned:
            self._planned.add(case.id)
            self._run.plan([case])
            self._say(f"trying {case.id}")
        with self._run.lease(case) as placement:
            allowed = allowance(case, max(0.0, self._deadline - time.monotonic()))
            assert allowed
            attempt = self._run.attempt(case, placement, allowed)
        if not attempt.ran:
            raise NothingToRunError(f"{case.id} did not run: {attempt.reason}")
        if attempt.cut_short:
            raise _OutOfTimeError
        return attempt
