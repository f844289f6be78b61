"""Make a failing case as small as it can be while it fails in the same way."""

import contextlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from repro.analysis.rates import upper_bound
from repro.analysis.worth import bearing
from repro.cases.case import Case
from repro.cases.vary import vary
from repro.cases.writer import matrix_text
from repro.common.errors import InputError
from repro.outcomes.vocabulary import Signature
from repro.runner.replay import OutOfTimeError, Search
from repro.search.selection import FIRST_ATTEMPTS, SHRUNK_IN, Selected, ShrinkState
from repro.search.sizes import Size, resized, size_of
from repro.store.finding import load_runs
from repro.store.state import exclusive, load_state, save_state
from repro.watch.captures import Window
from repro.worker.job import Job

# The chance, at each size, of taking a failing case for a passing one.
_MISS = 0.005
_MAX_REPEATS = 200


Sizes = TypeVar("Sizes", Size, Window)


class Shrinker(Generic[Sizes]):
    """The oracle makes one attempt, and gives the step at which it failed in the chased way."""

    def __init__(self, size: Sizes, oracle: Callable[[Sizes], int | None]) -> None:
        self.smallest: Sizes = size
        self.reproduced = False
        self._oracle: Callable[[Sizes], int | None] = oracle
        self._passing: set[Sizes] = set()
        self._failures = self._attempts = self._latest_step = 0  # at sizes known to fail

    def shrink(self, first: int = FIRST_ATTEMPTS) -> None:
        """`smallest` is valid at every moment, so the oracle may raise to stop the search."""
        self.reproduced = self._fails(self.smallest, first)
        if not self.reproduced:
            return
        for _ in range(4):  # to learn the rate
            self._fails(self.smallest, self.repeats)
        # Steps that no failure has needed only make every passing attempt slower.
        enough = 2 * (self._latest_step + 1)
        if enough < self.smallest.steps:
            self._accepts("steps", enough)
        before = None
        while before != self.smallest:
            before = self.smallest
            for axis in self.smallest._fields:
                self._shrink_axis(axis)

    @property
    def repeats(self) -> int:
        """Enough attempts to see the failure, at the lowest rate that the evidence allows."""
        rate = 1 - upper_bound(self._attempts - self._failures, self._attempts)
        needed = math.log(_MISS) / math.log1p(-min(max(rate, 1e-3), 0.9))
        return min(math.ceil(needed), _MAX_REPEATS)

    def _shrink_axis(self, axis: str) -> None:
        """Many axes do not matter, and many are at their limit already, so the ends go first."""
        value = getattr(self.smallest, axis)
        if value == 1 or self._accepts(axis, 1) or not self._accepts(axis, value - 1):
            return
        passes = 1
        while (fails := getattr(self.smallest, axis)) - passes > 1:
            if not self._accepts(axis, middle := (passes + fails) // 2):
                passes = middle

    def _accepts(self, axis: str, value: int) -> bool:
        size = self.smallest._replace(**{axis: value})
        if size not in self._passing and self._fails(size, self.repeats):
            self.smallest = size
            return True
        self._passing.add(size)
        return False

    def _fails(self, size: Sizes, repeats: int) -> bool:
        for attempts in range(1, repeats + 1):
            if (step := self._oracle(size)) is not None:
                self._failures += 1
                self._attempts += attempts
                self._latest_step = max(self._latest_step, step)
                return True
        return False


class Shrunk(NamedTuple):
    original: Size
    smallest: Size
    reproduced: bool
    finished: bool
    chased: Signature | None
    attempts: int
    matrix: Path | None = None
    window: Window | None = None


def _size_in(job: Job, window: Window) -> Size:
    rows, times = len(window.row_range), len(window.time_range)
    return size_of(job)._replace(batch_size=rows, seq_length=times, steps=1)


def shrink_case(selected: Selected, search: Search) -> Shrunk:
    """If a watched program's rebuilt call does not fail, its captured one is cut down instead."""
    case, captured, path = selected.model_case(), selected.captured, search.folder / "shrink.json"
    if not (job := case.training):
        raise InputError(
            f"{case.id} is a command, which has no sizes to shrink; use `repro watch` on it"
        )
    first, asked = selected.enough_attempts if captured else FIRST_ATTEMPTS, 0

    def failing_step(sized: Case) -> int | None:
        nonlocal asked
        attempt, asked = replay.attempt(sized, state.chased), asked + 1
        if state.chased is None and attempt.failed:
            state.chased = attempt.signature
            save_state(path, state)
            search.say(f"chasing {state.chased}")
        return attempt.steps if bearing(attempt, sized, state.chased) == "shows" else None

    def of_window(window: Window) -> int | None:
        assert captured
        with captured.cut(window) as cut:
            return failing_step(cut)

    with exclusive(search.folder):
        state = ShrinkState(case=case.without_secrets(), chased=selected.chased)
        state = load_state(path, ShrinkState) if path.exists() else state
        if not state.case.has_job_of(case):
            raise InputError(
                f"{search.folder} holds the shrink of {state.case.id}; give another --state"
            )
        if selected.run:
            state.run, state.origin = str(selected.run.folders[0]), selected.case.id
        save_state(path, state)
        with contextlib.suppress(OSError):  # the run may be someone else's
            if selected.folder:
                selected.folder.mkdir(parents=True, exist_ok=True)
                (selected.folder / SHRUNK_IN).write_text(str(search.folder.resolve()), "utf-8")
        triaged = load_runs(selected.folder / "runs") if selected.folder else []
        shrinker = Shrinker(size_of(job), lambda size: failing_step(resized(case, size)))
        finished, cutter = False, None
        with (
            search.open("shrink", case, shared=triaged) as replay,
            contextlib.suppress(OutOfTimeError),
        ):
            shrinker.shrink(first)
            if captured and not shrinker.reproduced:
                search.say("the rebuilt call does not fail, so the captured one is tried")
                (cutter := Shrinker(captured.whole(), of_window)).shrink(first)
            finished = True
        result = Shrunk(
            size_of(job), shrinker.smallest, shrinker.reproduced, finished, state.chased, asked
        )
        if cutter and cutter.reproduced and captured:
            state.window = cutter.smallest
            save_state(path, state)
            whole, part = _size_in(job, captured.whole()), _size_in(job, state.window)
            return result._replace(
                original=whole, smallest=part, reproduced=True, window=state.window
            )
        if not shrinker.reproduced:
            return result
        # With its precision, so that it is the same case on either tier.
        smallest = vary(resized(case, shrinker.smallest), name="smallest", precision=job.precision)
        if smallest.draws_seeds and state.chased and state.chased.broken:  # the values may matter
            smallest = vary(smallest, seed=search.settings.seed or 0)
        (matrix := search.folder / "smallest.toml").write_text(
            matrix_text([smallest]), encoding="utf-8"
        )
    return result._replace(matrix=matrix)
