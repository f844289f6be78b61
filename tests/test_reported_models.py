"""The suite: `pytest -m gpu` or `pytest -m cpu`. Each case of the matrix is one test."""

import pytest

from repro.common.wording import inert
from repro.report.text import failures, headline


def test_case(case, run_attempts):
    attempts = run_attempts()
    if any(attempt.fails_run for attempt in attempts):
        pytest.fail(failures(attempts), pytrace=False)
    for attempt in attempts:
        if attempt.failed:
            pytest.xfail(inert(f"{attempt.excuse}, {attempt.cause}: {headline(attempt)}"))
    if not attempts[0].ran:
        pytest.skip(inert(attempts[0].reason))
