import pytest
from scipy.stats import binom

from repro.analysis.compare import compare_attempts
from repro.analysis.rates import Exposure, exposure, interval, statement, upper_bound
from tests.support.nights import KNOWN, simulate
from tests.support.runs import CRASH, attempt


def test_the_bound_for_a_clean_soak():
    expected = "no failure in 81,000 steps: fewer than 1 in 27,000, at 95%"
    assert statement(0, 81_000, "step") == expected


@pytest.mark.parametrize(("failures", "trials"), [(0, 10), (1, 27_255), (7, 50)])
def test_the_bound_is_exact(failures, trials):
    assert binom.cdf(failures, trials, upper_bound(failures, trials)) == pytest.approx(0.05)


def test_faults_at_start_or_exit_count_per_attempt():
    attempts = [
        attempt(steps=100),
        attempt(steps=49, **CRASH),
        attempt(steps=0, **CRASH),
        attempt(steps=100, **CRASH | {"phase": "exit"}),
        attempt(steps=100, outcome="fallback"),
        attempt(steps=7, outcome="not-run"),
    ]
    assert exposure(attempts) == Exposure(250, 1, 5, 3)


def test_once_there_are_failures_it_gives_the_estimate_and_both_ends():
    died = exposure([attempt(steps=9, **CRASH) for _ in range(6)])
    assert str(died) == (
        "6 of 6 attempts failed; 6 failures in 60 steps: about 10% (1 in 27 to 21%, at 95%)"
    )
    low, high = interval(6, 60)
    assert [binom.sf(5, 60, low), binom.cdf(6, 60, high)] == pytest.approx([0.025, 0.025])


@pytest.mark.parametrize("outcome", ["leaked", "wrong-result"])
def test_what_is_wrong_with_every_step_is_no_rare_failure(outcome):
    spoiled = exposure([attempt(steps=3000, outcome=outcome, phase="training")])
    assert spoiled == Exposure(0, 0, 1, 1)
    assert "fewer than" not in str(spoiled)


def change(old, new, known=KNOWN):
    runs = [{"job": attempts} if attempts else {} for attempts in (old, new)]
    return compare_attempts(*runs, {"job": known})[0].change


def test_each_change():
    clean, crash = [attempt(steps=1000)], [attempt(steps=5, **CRASH)]
    assert change(clean, clean) == "unchanged"
    assert change(crash, crash) == "unchanged"
    assert change(clean, crash, known=[]) == "new failure"
    assert change(crash, [attempt(**CRASH | {"ending": "SIGKILL"})]) == "other cause"
    expected = [attempt(excuse="expected", **CRASH)]
    assert change(clean, expected, known=[]) == "new failure"
    assert change([], expected, known=[]) == "new case"
    assert change(crash, clean) == "fixed"
    assert change([attempt(steps=900, **CRASH)], clean) == "inconclusive"
    assert change(clean, [attempt(steps=900, **CRASH)]) == "inconclusive"  # known from other nights
    assert change(clean * 20 + crash, crash * 5) == "rate up"
    assert change(clean, []) == "missing"
    assert change(clean, [attempt(outcome="not-run", excuse="not-installed")]) == "missing"
    assert change([], clean) == "new case"
    assert change([attempt(step_seconds=1.0)], [attempt(step_seconds=2.0)]) == "slower"
    assert change([attempt(step_seconds=1.0)], [attempt(step_seconds=1.2)]) == "unchanged"
    assert change([attempt(memory_bytes=100)], [attempt(memory_bytes=200)]) == "more memory"


def test_equal_nights_rarely_differ_and_real_changes_are_found():
    false, tenfold, slower = simulate(100)
    assert false <= 0.05
    assert tenfold >= 0.9
    assert slower >= 0.9
