"""Whole runs of real commands, with no pytest around them."""

import math
import time
import venv

import pytest

from repro.analysis.verdict import verdict
from repro.common.errors import InputError
from repro.records.journal import Opened
from repro.runner.host import Placement
from repro.runner.run import OpenRun
from repro.runner.schedule import Budget, allowance
from repro.runner.settings import Request, RunnerSettings
from tests.support.jobs import case, command
from tests.support.project import TINY
from tests.support.runs import attempt


def request(**settings):
    header = Opened(version=1, started=time.time(), matrix="m", digest="d")
    return Request(header, RunnerSettings(**settings))


def finish(results, planned, attempted):
    run = OpenRun.create(results, request(), ["cpu"])
    run.plan(planned)
    for each in attempted:
        with run.lease(each) as placement:
            run.attempts(each, placement)
    return verdict(run.close())


def test_green_takes_a_pass_of_every_planned_case(tmp_path):
    good, other, bad = command("good", "true"), command("other", "true"), command("bad", "kill $$")
    assert finish(tmp_path, [good, other], [good, other]).exit_code == 0
    assert finish(tmp_path, [good, other], [good]).headline.startswith(
        "FAILED: 1 not run, 1 passed"
    )
    assert finish(tmp_path, [good, bad], [good, bad]).headline.startswith("FAILED: 1 failed")
    assert finish(tmp_path, [], []).exit_code == 5


def test_every_client_gets_the_install_checks(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    bare = request(pythons={"torch": str(tmp_path / "bare/bin/python")}, required=["torch"])
    with pytest.raises(InputError, match="torch is not installed"):
        OpenRun.create(tmp_path / "results", bare, ["cpu"])


def test_time_that_a_case_leaves_goes_to_the_rest():
    budget = Budget(600)
    budget.cases = 3
    assert [round(budget.share(None), -1) for _ in range(3)] == [200, 300, 600]


def test_what_one_attempt_is_allowed():
    model, program, earlier = case(**TINY), command("job", "true"), [attempt(seconds=10)]
    assert allowance(model, math.inf).stop_after is None
    assert allowance(model, 30).stop_after == 30
    assert allowance(model, 14, earlier) is None
    first, repeat = allowance(program, 30), allowance(program, 20, earlier)
    assert (first.limits.total, first.cuts_off) == (30, True)
    assert (repeat.limits.total, repeat.cuts_off) == (35, False)


@pytest.mark.parametrize(
    ("script", "outcome"),
    [("kill -SEGV $$", "crashed"), ("sleep 600", "hung"), ("true", "not-run")],
)
def test_an_interruption_just_after_the_end_loses_no_failure(
    tmp_path, monkeypatch, script, outcome
):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("repro.runner.run.judge", interrupted)
    job, run = command("job", script, timeout=0.3), OpenRun.create(tmp_path, request(), ["cpu"])
    run.plan([job])
    with pytest.raises(KeyboardInterrupt), run:
        run.attempts(job, Placement())
    assert [each.outcome for each in run.stored.attempts] == [outcome]
