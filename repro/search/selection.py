"""Find the case that `shrink` or `export` is to work on, in a run or in a matrix."""

from dataclasses import dataclass
from pathlib import Path

from repro.cases.case import Case
from repro.cases.matrix import load_matrix, pick
from repro.errors import InputError
from repro.records import Attempt
from repro.runner.settings import RunnerSettings
from repro.search.rebuild import fatal_case, same_failure
from repro.stacks.environment import parse_pythons
from repro.store.finding import load_latest
from repro.vocabulary import TIERS, Signature
from repro.wording import listed


@dataclass(frozen=True)
class Selected:
    case: Case
    attempts: list[Attempt]  # those that ran, if it comes from a run

    @property
    def failure(self) -> Attempt | None:
        return next((attempt for attempt in self.attempts if attempt.failed), None)

    @property
    def is_watched(self) -> bool:
        return any(attempt.watched for attempt in self.attempts)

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

    def settings(self, choices: list[str]) -> RunnerSettings:
        """A watched program's own interpreter, unless --python gives another."""
        watched = self.failure and self.failure.watched
        if watched and watched.framework and Path(watched.interpreter or "").is_file():
            choices = [f"{watched.framework}={watched.interpreter}", *choices]
        pythons = parse_pythons(choices)
        return RunnerSettings(pythons=pythons, required=list(pythons))


def select(case_id: str | None, run: Path | None, matrix: str | None) -> Selected:
    """The case, and its attempts if it comes from a run. A lone failing case needs no id."""
    if run and matrix:
        raise InputError("give --run or --matrix, not both")
    if run:
        loaded = load_latest(run)
        cases, attempts = list(loaded.cases.values()), loaded.attempts
        candidates = [attempt.case for attempt in attempts if attempt.failed and attempt.fails_run]
    else:
        cases, attempts = load_matrix(matrix or "reported", TIERS), []
        candidates = [case.id for case in cases]
    if not case_id and len(set(candidates)) != 1:
        raise InputError(f"name a case: {listed(candidates or [case.id for case in cases])}")
    case = pick(cases, case_id or candidates[0])
    return Selected(case, [a for a in attempts if a.case == case.id and a.ran])
