"""Find the case that `triage`, `shrink` or `export` is to work on, in a run or in a matrix."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from repro.analysis.evidence import digest_of
from repro.analysis.worth import attempts_of, bearing, telling_failure
from repro.cases.case import Case
from repro.cases.matrix import frameworks_in, load_matrix, pick
from repro.common.errors import InputError
from repro.common.paths import from_here
from repro.common.versions import as_pins, by_name, parse_pins
from repro.common.wording import listed
from repro.outcomes.vocabulary import FRAMEWORKS, TIERS, Framework, Signature
from repro.records.journal import Attempt
from repro.runner.settings import RunnerSettings
from repro.stacks.environment import parse_framework, parse_pythons
from repro.store.finding import find_runs, load_latest, load_runs
from repro.store.run import Run, load_run
from repro.store.state import STATE_VERSION, Triage, load_state, load_triages, triage_folder
from repro.watch.captures import CapturedCall, Window, fatal_capture
from repro.watch.own_tests import Collector
from repro.watch.rebuild import fatal_case, same_failure
from repro.worker.protocol import Call

MAKE_A_CAPTURE = (
    "the fault may need the program's data: watch it again with `repro watch --capture`"
)


FIRST_ATTEMPTS = 60  # in which a case must fail, for a search to begin
SHRUNK_IN = "shrunk-in.txt"  # beside a case's triage: the folder of its latest shrink


class ShrinkState(msgspec.Struct, kw_only=True):
    version: int = STATE_VERSION
    case: Case
    chased: Signature | None = None
    run: str | None = None  # the folder of the run in which it failed, and its id there
    origin: str | None = None
    window: Window | None = None  # of its captured call, where only that fails


@dataclass(frozen=True)
class Selected:
    case: Case
    attempts: list[Attempt]  # those that ran, if it comes from a run
    run: Run | None = None
    origin: str | None = None  # the id that a shrunk case had in that run
    window: Window | None = None  # to which a shrink cut its captured call
    shrink: Path | None = None  # the folder of the shrink that gave it
    source: "Selected | None" = None  # the case that was shrunk

    @property
    def failure(self) -> Attempt | None:
        return telling_failure(self.attempts)

    @property
    def is_watched(self) -> bool:
        return any(attempt.watched for attempt in self.attempts)

    @property
    def framework(self) -> Framework | None:
        watched = self.failure and self.failure.watched
        return watched.framework if watched else self.case.framework

    @property
    def fatal_calls(self) -> tuple[Call, ...]:
        return self.failure.watched.in_flight if self.failure and self.failure.watched else ()

    @property
    def bad_value(self) -> str | None:
        return self.failure.watched.bad_value if self.failure and self.failure.watched else None

    def refuse_a_bad_value(self) -> None:
        if self.bad_value:
            raise InputError(f"the fault is the program's own: {self.bad_value}")

    @property
    def captured(self) -> CapturedCall | None:
        failure, watched = self.failure, self.failure and self.failure.watched
        if not (self.run and failure and failure.last_call and watched and watched.interpreter):
            return None
        path = fatal_capture(self.run.folders[0], failure)
        if not path:
            return None
        return CapturedCall(
            path,
            failure.last_call,
            self.case,
            watched.interpreter,
            failure.stack.keras or failure.stack.release,
        )

    def model_unless_captured(self) -> Case | None:
        """A call that no case can say may still be replayed."""
        try:
            return self.model_case()
        except InputError:
            if self.captured:
                return None
            raise

    def model_case(self) -> Case:
        """For a watched program, its fatal call rebuilt."""
        if not self.is_watched:
            return self.case
        if not self.failure:
            raise InputError(
                f"{self.case.id} did not fail; --write-matrix gives its calls as cases"
            )
        return fatal_case(self.case, self.failure)

    @property
    def chased(self) -> Signature | None:
        """The failure that `model_case` must show."""
        if not self.failure:
            return None
        return same_failure(self.failure) if self.is_watched else self.failure.signature

    @property
    def enough_attempts(self) -> int:
        """A call that failed as often as its program would show that within this many."""
        failures = sum(attempt.failed for attempt in self.attempts)
        return min(FIRST_ATTEMPTS, math.ceil(6 * len(self.attempts) / max(1, failures)))

    def settings(self, choices: list[str], typed: Sequence[str] = ()) -> RunnerSettings:
        """The run's own interpreters and pins, unless --python and --with give others."""
        chosen, given = parse_pythons(choices), self.run.header.pythons if self.run else ()
        pythons = {parse_framework(name): path for name, path in given if Path(path).is_file()}
        for attempt in [*(self.run.attempts if self.run else []), *self.attempts]:
            name = attempt.stack.framework_name
            if name and name in FRAMEWORKS and Path(attempt.stack.interpreter or "").is_file():
                pythons[parse_framework(name)] = str(attempt.stack.interpreter)
        had = self.attempts[0].stack.pins if self.attempts else {}
        pins, own = by_name(parse_pins(typed)), by_name(self.case.pins)
        if both := pins.keys() & own.keys():
            raise InputError(
                f"--with {min(both)}: the case replaces that itself; name another case"
            )
        pins |= {name: had[name] for name in had.keys() - own.keys() - pins.keys()}
        seed = (self.failure.seed or 0) if self.failure else None  # older releases always had 0
        return RunnerSettings(
            pythons=pythons | chosen, pins=as_pins(pins), required=list(chosen), seed=seed
        )

    @property
    def folder(self) -> Path | None:
        """Where the run keeps what searches have found of this case."""
        return triage_folder(self.run.folders[0], self.origin or self.case.id) if self.run else None

    def triage(self) -> Triage | None:
        """A shrunk case has that of the case that it came from."""
        found = load_triages(self.run.folders[0]) if self.run else []
        return next((each for each in found if each.case == (self.origin or self.case.id)), None)


def select(
    case_id: str | None, run: Path | None, matrix: str | None, first: bool = False
) -> Selected:
    """The case, and its attempts if it comes from a run. A lone failing case needs no id.

    With `first`, nor does the first of several.
    """
    if run and matrix:
        raise InputError("give --run or --matrix, not both")
    if run and (run / "shrink.json").exists():
        return _shrunk(run)
    loaded = None
    if run:
        loaded = load_latest(run)
        cases, attempts = list(loaded.cases.values()), loaded.attempts
        candidates = [attempt.case for attempt in attempts if attempt.failed and attempt.fails_run]
    else:
        named = frameworks_in([case_id or ""])
        cases, attempts = load_matrix(matrix or "reported", TIERS, named, Collector()), []
        candidates = [case.id for case in cases]
    if first and not case_id:
        candidates = (candidates or [attempt.case for attempt in attempts if attempt.failed])[:1]
    if run and not (case_id or candidates) and (first or not cases):
        raise InputError(f"no case failed in {run}{_earlier_failure(run)}")
    if not case_id and len(set(candidates)) != 1:
        how = "name a case" if run or matrix else "give --run results, or name a case"
        raise InputError(f"{how}: {listed(candidates or [case.id for case in cases])}")
    case = pick(cases, case_id or candidates[0])
    if case.law:
        raise InputError(
            f"{case.id} is a law, and each of its breaks has a shrunk script already: see "
            "`repro report`. To find the release that broke it, use `repro bisect start --like`"
        )
    return Selected(case, [a for a in attempts if a.case == case.id and a.ran], loaded)


def _earlier_failure(results: Path) -> str:
    for past in map(digest_of, map(load_run, reversed(find_runs(results)))):
        if any(item.failure and not item.excuse for item in past.items):
            folder = from_here(past.folders[0])
            return f", by its latest run; for the last that failed, give --run {folder}"
    return ""


def _shrunk(folder: Path) -> Selected:
    """Shrink's smallest case, with its attempts on the stack on which it last failed."""
    state = load_state(folder / "shrink.json", ShrinkState)
    if state.window and state.run:
        return replace(select(state.origin, Path(state.run), None), window=state.window)
    runs = load_runs(folder / "runs")
    if (matrix := folder / "smallest.toml").exists():
        case = load_matrix(str(matrix), [state.case.tier])[0]
        tried = [a for run in runs for a in run.attempts if run.cases[a.case].has_job_of(case)]
        if stacks := [attempt.stack for attempt in tried if attempt.failed][-1:]:
            attempts = [attempt for run in runs for attempt in attempts_of(run, case, stacks)]
            attempts.sort(key=lambda a: bearing(a, case, state.chased) != "shows")
            source = (
                load_latest(Path(state.run)) if state.run and Path(state.run).is_dir() else None
            )
            was = select(state.origin, source.folders[0], None) if source else None
            return Selected(case, attempts, source, state.origin, shrink=folder, source=was)
    raise InputError(f"{folder}: this shrink has no failing case yet; run `repro shrink` again")
