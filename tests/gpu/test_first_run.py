"""What could turn a healthy machine's first run red, or make it wait."""

import subprocess
import sys
import venv

import pytest

from repro.common.wording import GIB, MIB
from repro.gpu import xids
from repro.gpu.messages import Gpu
from repro.gpu.monitor import Monitor
from tests.support.cards import TORCH, logs_xid, run, sets
from tests.support.project import TINY, python, wait_for

OOM = "CUDA out of memory. Tried to allocate 2.00 GiB"
HOLD = """
import ctypes, sys
cuda = ctypes.CDLL("libcuda.so.1")
cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(64 << 20))
print(flush=True)
sys.stdin.read()
"""


def torch_that(project, dies, architectures="sm_60"):
    """An environment whose torch answers the doctor, and does this in an attempt."""
    venv.create(project.folder / "env", symlinks=True)
    (site,) = project.folder.glob("env/lib/*/site-packages")
    (site / "torch.py").write_text(
        TORCH.format(cuda=12, architectures=architectures) + "__version__ = '2.7.1'"
    )
    (site / "sitecustomize.py").write_text(
        f"import os, sys\nif 'attempt' in sys.orig_argv:\n    {dies}; os._exit(1)"
    )
    return ["--python=torch=env/bin/python", "--isolation=spawn"]


@pytest.mark.parametrize(
    ("free", "dies", "code", "outcome", "reason"),
    [
        (400, f"print({OOM!r})", 5, "not-run", "only 400.0 MiB of the card's 4.0 GiB are free"),
        (550, f"print({OOM!r})", 5, "not-run", "it ran out of memory, which is no fault here"),
        (550, f"print({OOM!r}); os.abort()", 1, "crashed", ""),
        (550, "print('CUDNN_STATUS_EXECUTION_FAILED')", 1, "error", ""),
        (3000, f"print({OOM!r})", 1, "error", ""),
    ],
)
def test_a_case_is_judged_by_the_memory_that_is_free(
    project, gpus, free, dies, code, outcome, reason
):
    (gpus / "used0").write_text(str(4 * GIB - free * MIB))
    project.matrix(TINY)  # it needs little more than its context, 500 MiB
    out = run(project, *torch_that(project, dies), code=code)
    (attempt,) = project.attempts()
    assert (attempt["outcome"], attempt["excuse"]) == (outcome, "too-big" if reason else None)
    assert reason in out
    if reason:
        gate = project.json("report", "results", "--gate", code=5)["gate"]
        assert "it was too big to run" in [each["reason"] for each in gate["objections"]]


@pytest.mark.parametrize(
    ("printed", "architectures", "tried"),
    [
        ("CUDA_ERROR_INVALID_PTX", "sm_60", 2),
        ("CUDNN_STATUS_EXECUTION_FAILED", "sm_60", 5),
        ("", "sm_75", 0),
    ],
)
def test_a_broken_install_is_reported_once(project, gpus, printed, architectures, tried):
    project.matrix(TINY | {"batch_size": [1, 2, 3, 4, 5]}, python("job", "pass"))
    out = run(project, *torch_that(project, f"print({printed!r})", architectures), code=1)
    outcomes = [attempt["outcome"] for attempt in project.attempts()]
    assert outcomes == ["error"] * tried + ["not-run"] * (5 - tried) + ["passed"]
    assert f" {min(5, tried + 1)} failed, 1 passed" in out.splitlines()[-1]


@pytest.mark.parametrize(
    ("state", "counted"),
    [({}, 64 * MIB), ({"pid_offset": 5_000_000}, None), ({"wddm": 1}, None)],
    ids=["ours", "container", "wddm"],
)
def test_only_memory_that_is_seen_to_be_ours_counts(project, gpus, monkeypatch, state, counted):
    for name, value in state.items():
        (gpus / name).write_text(str(value))
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)  # the worker's tests hide every card
    monitor = Monitor(Gpu(0, "GPU-fake0"), "nowhere")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], **pipes) as holder:
        holder.stdout.readline()
        (gpus / "used0").write_text(str(GIB))  # a hidden neighbour grows
        wait_for(lambda: monitor.readings(None).peak_bytes > GIB)
        monitor.close()
        assert monitor.used_bytes() == counted


def test_a_mig_instance_gets_its_cards_xids_but_not_its_neighbours(project, gpus):
    (gpus / "mig0").write_text("5")

    def logs(instance, number):
        return logs_xid("01", number, 77).replace("00):", f"00 GPU-I:{instance} GPU-CI:00):")

    project.matrix(
        python("own", logs("05", 13)),
        python("neighbour", logs("06", 13)),
        python("hardware", logs("06", 48)),
        python("event", sets("xid", 31)),
        python("neighbours-event", sets("xid_instance", 6, sets("xid", 31))),
    )
    project.env["CUDA_VISIBLE_DEVICES"] = "MIG-fake0"
    run(project, code=1)
    attempts = project.attempts()
    assert [attempt["gpu"]["xids"] for attempt in attempts] == [[13], [], [48], [31], []]
    assert attempts[0]["stack"]["gpu_uuid"] == "MIG-fake0"


def test_a_kernel_without_the_driver_has_no_xids_to_watch(tmp_path, monkeypatch):
    (log := tmp_path / "kmsg").touch()
    monkeypatch.setattr(xids, "KERNEL_LOG", str(log))
    monkeypatch.setattr("os.path.exists", lambda _: False)
    assert not xids.KernelLog(str(log), "0000:01:00.0").readable


def test_what_nvml_does_not_give_is_a_caveat(project, gpus):
    (gpus / "unsupported").write_text("RunningProcesses")
    project.matrix(python("job", "pass"))
    assert "NVML does not list them here" in run(project)
