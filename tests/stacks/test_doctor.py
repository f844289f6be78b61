"""A stand-in torch that loads a compiled stand-in cuDNN, in an environment of its own."""

import shutil
import sys
import venv

import pytest

from repro.gpu.devices import Machine
from repro.gpu.messages import CudaCards, Gpu
from repro.stacks.builds import has_code_for
from repro.stacks.doctor import examine_machine, rules_out
from repro.stacks.environment import Environments
from repro.stacks.install import Install
from repro.worker.protocol import Surveyed
from tests.support.standin import compile_library

TORCH = """
import ctypes, os
from types import SimpleNamespace as Namespace
__version__ = "2.0.0"
version = Namespace(cuda=os.environ.get("BUILT_FOR", "12.1") or None)
_C = Namespace(_cuda_getArchFlags=lambda: os.environ.get("ARCHITECTURES", "sm_60 sm_80"))
def _load():
    try:
        return ctypes.CDLL("libcudnn.so.8").cudnnGetVersion()
    except OSError:
        wheel = os.path.join(os.path.dirname(__file__), "nvidia/cudnn/lib/libcudnn.so.8")
        return ctypes.CDLL(wheel).cudnnGetVersion()
backends = Namespace(cudnn=Namespace(version=_load))
"""


def build(folder, name, version):
    part = ["-DPART"] * (name != "libcudnn")
    flags = [f"-DVERSION={version}", "-Wl,-rpath,$ORIGIN", "-ldl", *part]
    compile_library(folder / f"{name}.so.8", "cudnn8_parts.c", *flags)


def install(folder, version=8907):
    for name in ("libcudnn", "libcudnn_adv_infer", "libcudnn_adv_train"):
        build(folder, name, version)


@pytest.fixture
def wheel(project, gpus):
    """The folder of the environment's cuDNN."""
    venv.create(project.folder / "env", symlinks=True)
    (site,) = project.folder.glob("env/lib/*/site-packages")
    (site / "torch.py").write_text(TORCH)
    (site / "nvidia_cudnn_cu12-8.9.7.29.dist-info").mkdir()
    install(site / "nvidia/cudnn/lib")
    return site / "nvidia/cudnn/lib"


def doctor(project, code):
    """The causes that it finds. TensorFlow is made to look absent, to save its import."""
    (project.folder / "sitecustomize.py").write_text(
        "import sys\n"
        "if sys.orig_argv[-2:] == ['tensorflow', 'deep']:\n"
        "    sys.path[:] = [path for path in sys.path if 'site-packages' not in path]"
    )
    project.env["PYTHONPATH"] += f":{project.folder}"
    project.report = project.json("doctor", "--python=torch=env/bin/python", code=code)
    return {finding["cause"] for finding in project.report["findings"]}


def test_a_sound_install_shows_what_loads(project, wheel):
    assert doctor(project, 0) == set()
    torch = project.report["environments"]["torch"]
    assert torch["cudnn"] == "8.9.7"
    assert str(wheel / "libcudnn_adv_train.so.8") in torch["files"]


def test_parts_from_two_releases(project, wheel):
    build(wheel, "libcudnn_adv_train", 8906)
    assert doctor(project, 1) == {"library-mismatch"}


def test_a_missing_part_aborts_only_the_child(project, gpus, wheel):
    (gpus / "init_error").write_text("12")  # and it needs no GPU
    (wheel / "libcudnn_adv_infer.so.8").unlink()
    assert doctor(project, 1) == {"missing-library"}
    assert "libcudnn_adv_infer.so.8" in project.report["findings"][0]["message"]


def test_two_wheels(project, wheel):
    (wheel.parents[2] / "nvidia_cudnn_cu13-9.20.0.48.dist-info").mkdir()
    assert doctor(project, 1) == {"library-mismatch"}


def test_cudnns_frontend_is_no_second_cudnn(project, wheel):
    (wheel.parents[2] / "nvidia_cudnn_frontend-1.15.0.dist-info").mkdir()
    assert doctor(project, 0) == set()


@pytest.mark.usefixtures("wheel")
@pytest.mark.parametrize(("status", "causes"), [("0", set()), ("804", {"driver-mismatch"})])
def test_cuda_compat_runs_a_newer_cuda_on_an_older_driver(project, gpus, status, causes):
    (gpus / "compat").write_text("13000")
    (gpus / "cuda_error").write_text(status)
    project.env["BUILT_FOR"] = "13.0"
    assert doctor(project, len(causes)) == causes


def test_a_system_copy_that_shadows_the_wheel(project, wheel):
    shutil.copytree(wheel, project.folder / "system")
    project.env["LD_LIBRARY_PATH"] += f":{project.folder / 'system'}"
    assert doctor(project, 1) == {"library-mismatch"}
    assert "system/libcudnn.so.8 loads instead" in project.report["findings"][0]["message"]


@pytest.mark.usefixtures("wheel")
@pytest.mark.parametrize(
    ("variable", "value", "causes"),
    [
        ("BUILT_FOR", "13.0", {"driver-mismatch"}),
        ("BUILT_FOR", "12.8", set()),
        ("BUILT_FOR", "", {"fallback"}),
        ("ARCHITECTURES", "sm_75 compute_90", {"unsupported-gpu"}),
    ],
)
def test_a_build_that_does_not_fit_the_machine(project, variable, value, causes):
    project.env[variable] = value
    assert doctor(project, int(bool(causes))) == causes


@pytest.mark.usefixtures("wheel")
def test_a_check_that_cannot_be_made_is_named(project):
    project.env["ARCHITECTURES"] = ""
    assert doctor(project, 0) == {"unsupported-gpu"}
    assert "was not checked" in project.report["findings"][0]["message"]


@pytest.mark.usefixtures("wheel")
def test_a_card_of_another_user_is_not_lost(project, gpus):
    (gpus / "count").write_text("2")
    (gpus / "forbidden0").touch()
    assert doctor(project, 0) == set()


@pytest.mark.usefixtures("wheel")
def test_a_driver_that_does_not_match_its_module(project, gpus):
    (gpus / "init_error").write_text("18")
    assert doctor(project, 1) == {"driver-mismatch"}


def test_a_version_with_reported_faults_is_only_a_warning(project, wheel):
    install(wheel, 8005)
    doctor(project, 0)
    (finding,) = project.report["findings"]
    assert finding["severity"] == "warning"
    assert "can vary between runs" in finding["message"]


@pytest.mark.parametrize(
    ("driver", "causes"), [("452.06", ["watchdog", "launch-failure"]), ("431.86", ["watchdog"])]
)
def test_windows_warnings(monkeypatch, driver, causes):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr("repro.stacks.doctor._kernel_module_version", lambda: None)
    monkeypatch.setattr("repro.stacks.doctor.ask_cuda", CudaCards)
    findings = list(examine_machine(Machine([Gpu(0, "GPU-a", driver_model=0)], driver)))
    assert [(f.cause, f.severity) for f in findings] == [(cause, "warning") for cause in causes]


@pytest.mark.parametrize(
    ("architecture", "capability", "runs"),
    [
        ("sm_80", (8, 6), True),
        ("sm_80", (9, 0), False),
        ("sm_86", (8, 0), False),
        ("compute_90", (12, 0), True),
        ("sm_120", (12, 0), True),
        ("3.5", (6, 1), True),
    ],
)
def test_which_code_runs_on_which_gpu(architecture, capability, runs):
    assert has_code_for([architecture], capability) == runs


def test_an_old_card_beside_a_good_one_is_named_and_can_be_left_out(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    old = Gpu(index=0, uuid="GPU-old", name="GT 710", capability=(3, 5))
    good = Gpu(index=1, uuid="GPU-good", name="RTX 3090", capability=(8, 6))
    both = Machine(gpus=[old, good])
    assert both.usable == [good, old]  # as a program that is given both numbers them
    facts = Surveyed(installed=True, architectures=("sm_86",))
    (found,) = rules_out(Install(Environments({}).named("torch"), facts), both.usable, both)
    assert ("GT 710" in found.message, "CUDA_VISIBLE_DEVICES=GPU-good " in found.fix) == (
        True,
        True,
    )
