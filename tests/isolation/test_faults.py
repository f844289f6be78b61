"""The twelve faults, from the user's side."""

import os
import signal
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from tests.support.faults import FAULTS
from tests.support.project import TINY, faulty, planted, python, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses signals")
XDIST = pytest.mark.parametrize("workers", [0, 2], ids=["alone", "xdist"])


def model(fault, **settings):
    seed = list(FAULTS).index(fault)
    return TINY | {"name": fault, "env": planted(*FAULTS), "seed": seed, "check": False, **settings}


@pytest.mark.parametrize(
    ("make", "workers", "isolation"),
    [
        (faulty, 0, "spawn"),
        (faulty, 2, "spawn"),
        (model, 0, "fork"),
        (model, 2, "fork"),
    ],
)
def test_every_fault_is_recorded_and_the_run_goes_on(project, make, workers, isolation):
    hangs = {"stall_timeout": 1.5}
    project.matrix(*(make(f, **hangs if FAULTS[f][0] == "hung" else {}) for f in FAULTS))
    out = project.run("-n", workers, "--isolation", isolation, "--junitxml=junit.xml", code=1)
    assert project.processes() == []

    attempts = project.attempts()
    junit = {
        t.get("name"): t for t in ElementTree.parse(project.folder / "junit.xml").iter("testcase")
    }
    assert len(attempts) == len(junit) == len(FAULTS)
    for attempt in attempts:
        fault = next(name for name in FAULTS if attempt["case"].startswith(name))
        steps = 5 if fault in ("crash-at-exit", "grandchild", "none") else 3
        assert (attempt["outcome"], attempt["ending"], attempt["steps"]) == (*FAULTS[fault], steps)
        failure = junit[f"test_case[{attempt['case']}]"].find("failure")
        assert (failure is None) == (attempt["outcome"] == "passed")
        if failure is not None:
            assert f"step {steps}" in failure.text
            assert f"({attempt['ending']})" in failure.text
            assert "last words" in failure.text
            assert failure.text.splitlines()[0] in out
        log = Path(attempt["log"]).read_bytes()
        assert b"first words" in log
        assert b"last words" in log
        assert len(log) < 2**21
        if fault == "native-hang":
            assert b"in hold_the_gil" in log
            assert attempt["cause"] == "unknown"  # our own SIGABRT is no evidence
    assert "\x07" not in out


def test_a_flood_of_output_does_not_fill_pytest(project):
    peak = "import re; print(re.search(r'VmHWM:.*', open('/proc/%s/status' % open('pid').read()).read())[0])"  # noqa: E501
    project.matrix(faulty("flood"), python("peak", peak))
    process = project.start_run()
    (project.folder / "pid").write_text(str(process.pid))
    project.finish(process, 1)
    kilobytes = int(Path(project.by_case()["peak"]["log"]).read_text().split()[1])
    assert kilobytes < 150_000


def start_and_hang(project, workers, hanging=None, *options):
    """Run one case to its end, and stop in the middle of the second."""
    count = "open('ran', 'a').write('{}')"
    hanging = hanging or faulty("native-hang")
    project.matrix(python("first", count.format(1)), hanging, python("last", count.format(3)))
    process = project.start_run(
        *("-n", min(workers, 1), *options),
        start_new_session=True,
        # A shell starts background jobs with SIGINT ignored, and their children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: 3 in project.checkpoints())
    return process


@pytest.mark.parametrize(
    ("make", "workers", "isolation"),
    [(faulty, 0, "spawn"), (faulty, 1, "spawn"), (model, 0, "spawn"), (model, 1, "fork")],
)
def test_killing_pytest_loses_no_attempt_and_resume_moves_on(project, make, workers, isolation):
    process = start_and_hang(project, workers, make("native-hang"), "--isolation", isolation)
    process.kill()
    process.communicate()
    wait_for(lambda: not project.processes(), 30)
    first, lost, last = project.attempts()
    assert (first["outcome"], lost["outcome"], last["outcome"]) == ("passed", "lost", "not-run")
    assert lost["steps"] == 3

    (journal,) = project.folder.glob("results/*/journal.jsonl")
    with journal.open("ab") as file:
        file.write(b'{"type":"ended","att')
    assert "was lost at training step 3" in project.run("--resume", "-n", workers, code=1)
    assert [a["outcome"] for a in project.attempts()] == ["passed", "lost", "passed"]
    assert (project.folder / "ran").read_text() == "13"


def test_a_killed_xdist_worker_loses_its_attempt_only(project):
    process = start_and_hang(project, 1)
    (worker,) = psutil.Process(process.pid).children()
    worker.kill()
    assert "native-hang-cpu was lost at training step 3" in project.finish(process, 1)
    assert [a["outcome"] for a in project.attempts()] == ["passed", "lost", "passed"]
    assert project.processes() == []


@XDIST
@pytest.mark.parametrize("how", ["ctrl-c", "sigterm", "sigterm-to-all"])
def test_an_interruption_cleans_up_and_is_no_crash(project, workers, how):
    code = "import time; print('step 3'); time.sleep(600)"
    process = start_and_hang(project, workers, python("long", code, progress=r"step (\d)"))
    if how == "ctrl-c":
        os.killpg(process.pid, signal.SIGINT)
    for each in {"ctrl-c": [], "sigterm": [process]}.get(how, project.processes()[::-1]):
        each.terminate()
    assert "it was interrupted" in project.finish(process, 2)
    assert project.processes() == []
    outcomes = [(a["outcome"], a["steps"]) for a in project.attempts()]
    assert outcomes == [("passed", 0), ("not-run", 3), ("not-run", 0)]


@XDIST
def test_a_full_disk_stops_the_run(project, workers):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    project.matrix(
        python("loud", "print('x' * 400_000)"), python("next", "import time; time.sleep(9)")
    )
    out = project.finish(project.start_run("-n", workers, preexec_fn=limit_file_size), 1)
    assert "cannot write results" in out
    assert "PASSED" not in out
    assert project.json("report", "results")["verdict"]["exit_code"] == 1
    assert project.processes() == []


def test_core_dumps_are_off_unless_asked_for(project):
    code = "from resource import *; soft, hard = getrlimit(RLIMIT_CORE); print(soft, soft == hard)"
    project.matrix(python("limit", code))
    project.run()
    assert Path(project.attempts()[0]["log"]).read_text().startswith("0 ")
    project.run("--core-dumps")
    assert Path(project.attempts()[0]["log"]).read_text().endswith("True\n")


@pytest.mark.parametrize(
    ("fault", "how", "workers"),
    [
        *(("printed", how, 0) for how in ("ctrl-c", "sigterm", "budget")),
        *(("xid", how, 0) for how in ("sigterm", "budget", "sigkill")),
        ("printed", "sigterm", 1),
        ("xid", "sigterm", 1),
    ],
)
def test_an_interrupted_attempt_keeps_the_fault_that_it_had_shown(
    project, gpus, fault, how, workers
):
    shows, cause = {
        "printed": ("print('an illegal memory access was encountered')", "illegal-access"),
        "xid": ("open('gpus/xid0', 'w').write('79'); time.sleep(1)", "gpu-lost"),
    }[fault]
    code = (
        f"import os, time\nif not os.path.exists('go'): {shows}; print('step 3'); time.sleep(600)"
    )
    project.matrix(python("job", code, progress=r"step (\d)"), python("next", "pass"))
    options = ["-n", workers, *["--budget=8s"] * (how == "budget")]
    process = project.start_run(
        *options, tier="gpu", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_for(lambda: 3 in project.checkpoints())
    if how != "budget":
        process.send_signal(getattr(signal, how.replace("ctrl-c", "sigint").upper()))
    process.communicate()
    assert project.attempts()[0]["cause"] == cause
    if how != "budget":
        (project.folder / "go").touch()
        wait_for(lambda: not project.processes())
        assert "FAILED: 1 failed, 1 passed" in project.run(*options, "--resume", tier="gpu", code=1)
