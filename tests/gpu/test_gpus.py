"""The real NVML bindings over the fake library, with command cases."""

import os
import sys
from itertools import combinations
from pathlib import Path

import pytest

from repro.gpu import devices
from repro.gpu.devices import visible
from repro.gpu.messages import Gpu
from repro.gpu.xids import Xid, is_excused, merge
from tests.support.cards import WHICH, logs_xid, run, sets
from tests.support.project import TINY, python, wait_for


def test_readings_are_recorded(project, gpus):
    (gpus / "throttle0").write_text(str(0x44))
    (gpus / "pid0").write_text("4242")
    spike = sets("used", 3 << 30, "time.sleep(1);") + sets("used", 1, sets("corrected", 2))
    project.matrix(python("job", spike))
    out = run(project)
    assert "PASSED on the GPU: 1 passed." in out
    assert "other processes were on the card" in out
    (attempt,) = project.attempts()
    stack = attempt["stack"]
    assert (stack["driver"], stack["gpu"], stack["gpu_uuid"]) == (
        "550.54",
        "Fake 1050",
        "GPU-fake0",
    )
    assert attempt["gpu"] == {
        "peak_bytes": 3 << 30,
        "temperature": 71,
        "throttling": ["power cap", "hardware thermal slowdown"],
        "ecc_corrected": 2,
        "ecc_uncorrected": 0,
        "other_processes": [4242],
        "xids": [],
        "excused_xids": [],
        "xid_sources": ["NVML", "kernel log"],
        "lost": None,
    }


def test_an_xid_fails_an_attempt_that_exits_0(project, gpus):
    (gpus / "pid0").write_text("4242")
    (gpus / "kernel.log").write_text("NVRM: Xid (PCI:0000:01:00): 79, from last week\n")
    project.matrix(
        python("event", sets("xid", 31)),
        python("clean", "pass"),
        python("kernel", logs_xid("01", 13, 77)),
        python("foreign", sets("xid", 31, logs_xid("01", 31, 4242))),
        python("bystander", logs_xid("01", 48, 4242)),
        python("other-card", logs_xid("02", 79, 1)),
        python("ecc", sets("uncorrected", 1)),
    )
    assert "Xid 31" in run(project, code=1)
    assert {name: a["cause"] for name, a in project.by_case().items()} == {
        "event": "illegal-access",
        "clean": "none",
        "kernel": "illegal-access",
        "foreign": "none",
        "bystander": "hardware",
        "other-card": "none",
        "ecc": "hardware",
    }


def test_an_expected_failure_does_not_excuse_an_xid_beside_it(project, gpus):
    full, asserts = "exit('CUDA out of memory')", "exit('device-side assert triggered')"
    project.matrix(
        python("full", full, expect="out-of-memory"),
        python("full-and-xid", sets("xid", 31, full), expect="out-of-memory"),
        python("assert", sets("xid", 43, asserts), expect="device-assert"),
    )
    run(project, code=1)
    assert [attempt["excuse"] for attempt in project.attempts()] == ["expected", None, "expected"]


def test_only_software_xids_after_our_kill_are_excused():
    assert is_excused(Xid(45, at=11), [], killed_at=10)
    assert not is_excused(Xid(45, at=9), [], killed_at=10)
    assert not is_excused(Xid(79, at=11), [], killed_at=10)
    assert merge([Xid(31, 1, 7)], [Xid(31, 1), Xid(31, 2)]) == [Xid(31, 1, 7), Xid(31, 2)]


@pytest.mark.parametrize("call", ["Temperature", "MemoryInfo"])
def test_a_hung_nvml_call_costs_only_its_reading(project, gpus, call):
    (gpus / "hang").write_text(call)
    project.matrix(python("job", sets("xid", 13)))
    run(project, code=1)
    assert project.attempts()[0]["gpu"]["xids"] == [13]
    assert project.processes() == []


@pytest.mark.parametrize(("trouble", "call"), [("unsupported", "Event"), ("hang", "EventSet")])
def test_it_says_when_xids_cannot_be_watched(project, gpus, trouble, call):
    (gpus / trouble).write_text(call)
    project.matrix(python("job", "pass"))
    assert "Xids were not watched" in project.run("--kernel-log=nowhere", tier="gpu")


def test_a_lost_gpu_is_not_blamed_on_the_next_case(project, gpus):
    project.matrix(python("killer", sets("lost", 1)), python("next", "pass"))
    assert "GPU 0 (Fake 1050, GPU-fake0) is out of the run" in run(project, code=1)
    killer, later = project.attempts()
    assert (killer["outcome"], killer["cause"]) == ("error", "gpu-lost")
    assert later["outcome"] == "not-run"
    assert "health probe" in later["reason"]


def test_later_cases_go_to_the_other_gpu(project, gpus):
    (gpus / "count").write_text("2")
    project.matrix(python("killer", sets("lost", 1)), python("next", "pass"))
    run(project, "-n", 1, code=1)
    later = project.by_case()["next"]
    assert (later["outcome"], later["stack"]["gpu_uuid"]) == ("passed", "GPU-fake1")


@pytest.mark.parametrize(
    ("state", "value", "fault", "busy"),
    [
        ("context0", "0", "", ""),
        ("context0", "999", "CUDA error 999", ""),
        ("context0", "hang", "hung", ""),
        ("corrupt0", "", "corrupt", ""),
        ("context0", "46", "", "CUDA error 46"),  # exclusive mode
        ("used0", str(4 << 30), "", "CUDA error 2"),
        ("forbidden0", "", "", ""),
        ("init_error", "4", "", ""),
    ],
)
def test_the_probe_uses_the_card(project, gpus, monkeypatch, state, value, fault, busy):
    (gpus / state).write_text(value)
    monkeypatch.setattr(os, "environ", project.env)
    monkeypatch.setattr(devices, "PROBE_PATIENCE", 2 if value == "hang" else 60)
    health = devices.probe(Gpu(0, "GPU-fake0"))
    assert (bool(health.fault), bool(health.busy)) == (bool(fault), bool(busy))
    assert fault in (health.fault or "")
    assert busy in (health.busy or "")


def test_a_full_card_stays_in_the_run(project, gpus):
    project.matrix(python("fills", sets("used", 4 << 30, "exit(1)")), python("next", "pass"))
    assert "was full or held by another program" in run(project, code=1)
    assert project.by_case()["next"]["outcome"] == "passed"


def test_a_card_that_is_slow_to_start_is_used_and_watched(project, gpus):
    (gpus / "slow").write_text("GetHandleByIndex")
    project.matrix(python("job", "pass"))
    run(project)
    assert "NVML" in project.attempts()[0]["gpu"]["xid_sources"]


@pytest.mark.parametrize(
    ("order", "has_cuda", "leased"),
    [("", True, "GPU-fake1"), ("PCI_BUS_ID", True, "GPU-fake0"), ("", False, None)],
)
def test_a_number_means_the_card_that_cuda_would_give(
    project, gpus, driver, order, has_cuda, leased
):
    for name, value in {"count": "2", "name1": "Fake 4090", "fastest": "1"}.items():
        (gpus / name).write_text(value)
    project.env |= {"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": order}
    if not has_cuda:  # then nobody can say which card is meant
        project.env["LD_LIBRARY_PATH"] = str(driver / "nvml")
    project.matrix(python("job", "pass"))
    run(project, code=0 if leased else 5)
    assert (
        project.attempts()[0]["stack"]["gpu_uuid"] == leased if leased else "UUID" in project.stderr
    )


def test_a_survivor_of_sigkill_takes_its_gpu_out(project, gpus):
    """Nothing that a test may start survives SIGKILL, so the keeper is stopped instead."""
    (project.folder / "impatient.py").write_text(
        "import repro.isolation.posix\nrepro.isolation.posix.KILL_PATIENCE = 1"
    )
    stop = "import os, time; time.sleep(0.3); os.kill(os.getppid(), 19); time.sleep(600)"
    project.matrix(python("stuck", stop, timeout=1), python("next", "pass"))
    run(project, "-p", "impatient", code=1)
    stuck, later = project.attempts()
    assert (stuck["outcome"], later["outcome"]) == ("hung", "not-run")
    assert "survived SIGKILL" in later["reason"]


def test_two_runs_never_share_a_card(project, gpus):
    (gpus / "count").write_text("3")
    project.env["CUDA_VISIBLE_DEVICES"] = "GPU-fake2,1"
    span = WHICH + "began = time.time(); time.sleep(0.5); print(gpu, began, time.time())"
    project.matrix(*(python(f"job{n}", span) for n in range(4)))
    runs = [project.start_run("-n", "auto", f"--results={name}", tier="gpu") for name in "ab"]
    assert all("2 workers" in project.finish(each, 0) for each in runs)
    spans = [log.read_text().split() for log in project.folder.glob("?/*/logs/*.log")]
    assert len(spans) == 8
    assert {gpu for gpu, _, _ in spans} == {"1", "2"}
    for one, other in combinations(sorted(spans, key=lambda span: float(span[1])), 2):
        assert one[0] != other[0] or float(one[2]) <= float(other[1])


def test_a_dead_holders_lease_frees_itself_and_resume_minds_the_driver(project, gpus):
    project.matrix(python("job", "import os, time; time.sleep(600 * (not os.path.exists('go')))"))
    holder = project.start_run(tier="gpu")
    wait_for(project.checkpoints)
    holder.kill()
    holder.communicate()
    (project.folder / "go").touch()
    run(project, "--results=other")
    (gpus / "driver").write_text("560.28")
    run(project, "--resume", code=4)
    assert "the stack has changed (driver: 550.54 -> 560.28)" in project.stderr


@pytest.mark.parametrize(
    ("variable", "indices"),
    [(None, [0, 1, 2]), ("", []), ("2, 0", [2, 0]), ("1,x,2", [1]), ("GPU-b", [1]), ("GPU-", [])],
)
def test_cuda_visible_devices(variable, indices):
    names = enumerate(["aa", "bb", "cc"])
    found = visible([Gpu(i, f"GPU-{name}", cuda_index=i) for i, name in names], variable)
    assert [gpu.index for gpu in found] == indices


@pytest.mark.parametrize(
    ("state", "value", "why"),
    [
        ("init_error", "12", "no NVIDIA driver"),
        ("init_error", "18", "mismatch"),
        ("count", "0", "lists none"),
    ],
)
def test_no_usable_gpu_is_one_line(project, gpus, state, value, why):
    (gpus / state).write_text(value)
    project.matrix(python("job", "pass"))
    assert run(project, code=5) == ""
    (line,) = project.stderr.splitlines()
    assert why in line
    assert "job-gpu" in run(project, "--collect-only")


@pytest.mark.parametrize(
    ("error", "code", "tier"), [("0", 0, "gpu"), ("12", 0, "cpu"), ("9", 5, "")]
)
def test_without_a_tier_only_a_missing_driver_means_the_cpu(project, gpus, error, code, tier):
    (gpus / "init_error").write_text(error)
    project.matrix(python("job", "pass"))
    out = project.repro("run", "--matrix=m.toml", "-v", code=code)
    assert f"job-{tier}] PASSED" in out or not tier
    assert ("No GPU was tested" in out) == (tier == "cpu")


def fit_for_cuda_builds(gpus):
    for name, value in {"capability0": "86", "driver": "595.45", "cuda": "13020"}.items():
        (gpus / name).write_text(value)


def test_a_framework_that_cannot_see_the_gpu_falls_back(project, gpus, driver):
    fit_for_cuda_builds(gpus)
    project.env["LD_LIBRARY_PATH"] = str(driver / "nvml")
    if Path("/proc/driver/nvidia").exists():
        pytest.skip("the real driver would refuse the fake GPU before the framework could")
    project.matrix(TINY | {"framework": ["tensorflow", "torch"]})
    out = run(project, f"--python=tensorflow={sys.executable}", code=1)
    assert [attempt["outcome"] for attempt in project.attempts()] == ["fallback"] * 2
    assert "cannot see the GPU" in out
    findings = project.json("report", "results")["findings"]
    assert out.index(findings[0]["message"]) < out.index("FAILURES")


def test_a_shape_that_does_not_fit_is_named(project, gpus):
    fit_for_cuda_builds(gpus)
    project.matrix({"model": "embedding-5521", "framework": "torch"}, python("job", "pass"))
    out = run(project)
    assert "REPORTED SHAPE NOT RUN: embedding-5521-torch-b128-u512-t5521-s3-gpu" in out
    assert "an estimated 48.6 GiB and the card has 4.0 GiB" in out
    run(project, "--require-reported", code=1)


def test_what_tensorflow_holds_back_counts_against_the_card(project, gpus):
    (gpus / "capability0").write_text("90")
    project.matrix({"model": "embedding-5521", "framework": "tensorflow", "batch_size": 10})
    run(project, f"--python=tensorflow={sys.executable}", code=5)  # it needs 3.1 GiB itself
    assert "an estimated 4.9 GiB and the card has 4.0 GiB" in project.attempts()[0]["reason"]
