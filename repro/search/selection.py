"""Find the case that `shrink` or `export` is to work on, in a run or in a matrix."""

from pathlib import Path

from repro.cases.case import Case
from repro.cases.matrix import load_matrix, pick
from repro.errors import InputError
from repro.records import Attempt
from repro.store.finding import load_latest
from repro.vocabulary import TIERS
from repro.wording import listed


def select(case_id: str | None, run: Path | None, matrix: str | None) -> tuple[Case, list[Attempt]]:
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
    return case, [attempt for attempt in attempts if attempt.case == case.id and attempt.ran]
