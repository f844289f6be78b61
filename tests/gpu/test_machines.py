"""Whole machines over the stand-in, with wheels that only say what their builds have."""

import os
from functools import cache
from types import SimpleNamespace

import pytest
from packaging.specifiers import SpecifierSet

from repro.cases.matrix import load_matrix
from repro.common.wording import GIB
from repro.gpu import devices
from repro.runner import host
from repro.runner.settings import RunnerSettings
from repro.stacks.builds import rules
from tests.support.cards import TORCH

TENSORFLOW = """
from types import SimpleNamespace as Namespace
info = dict(cuda_version="{cuda}.0", cuda_compute_capabilities={architectures!r}.split())
sysconfig = Namespace(get_build_info=lambda: info, get_include=str)
test = Namespace(is_built_with_cuda=lambda: True)
load_op_library = str
"""
TORCH_RELEASES = ["2.7.1", "2.10.0", "2.14.1"]
NEW = {"driver": "580.65", "cuda": 13000}
DESKTOP = {"graphics_pid0": 777, "used0": GIB // 2}
FRACTION = {"stacked tensorflow 16 0.95", "stacked tensorflow 32 0.95"}


def long(framework, *batches):
    return {f"embedding-5521 {framework} {batch}" for batch in batches}


def cards(name, mebibytes, capability, count=1):
    own = {"name": name, "memory": mebibytes, "capability": capability}
    return {"count": count} | {f"{k}{n}": v for k, v in own.items() for n in range(count)}


BOTH_128 = long("torch", 128) | long("tensorflow", 128)
# The stand-in's state; TensorFlow's and torch's release; the doctor's findings; what is left out.
MACHINES = {
    "gtx 1050 with a desktop": (
        cards("GeForce GTX 1050", 4096, 61) | NEW | DESKTOP,
        ["2.22.1", "2.7.1"],
        [],
        long("torch", 16, 32, 128)
        | long("tensorflow", 16, 32, 128)
        | {"imdb tensorflow 128", "imdb torch 128", *FRACTION},
    ),
    "rtx 3060": (
        cards("GeForce RTX 3060", 12288, 86) | NEW | DESKTOP,
        ["2.22.1", "2.14.1"],
        [],
        BOTH_128 | FRACTION | long("torch", 32),
    ),
    "rtx 5080": (cards("GeForce RTX 5080", 16303, 120) | NEW, [None, "2.14.1"], [], BOTH_128),
    "t4 in a container": (
        cards("Tesla T4", 15360, 75)
        | {"driver": "535.183", "cuda": 12020, "compat": 13000, "pid_offset": 5_000_000},
        ["2.22.1", "2.14.1"],
        [],
        BOTH_128,
    ),
    "a100 mig slice": (
        cards("A100", 9856, 80) | NEW | {"mig0": 5},
        ["2.22.1", "2.14.1"],
        [],
        BOTH_128 | FRACTION | long("torch", 32) | long("tensorflow", 32),
    ),
    "wsl2": (
        cards("GeForce RTX 4090", 24564, 89)
        | {"driver": "566.36", "cuda": 12070, "wddm": 1, "unsupported": "Event", "used0": GIB},
        ["2.22.1", "2.10.0"],
        [("warning", "watchdog")],
        BOTH_128 | FRACTION,
    ),
    "eight h100s with one busy": (
        cards("H100", 81559, 90, count=8) | NEW | {"used0": 75 * GIB, "pid0": 4242},
        ["2.22.1", "2.14.1"],
        [],
        set(),
    ),
}


def offer(index):
    index.add("numpy", "1")
    index.add("nvidia-cudnn-cu12", "9.10.2")
    for name, version in [("tensorflow", "2.22.1"), *(("torch", v) for v in TORCH_RELEASES)]:
        build = next(
            each
            for each in rules().builds
            if each.framework == name and "" in each.tags and version in SpecifierSet(each.releases)
        )
        code = TORCH if name == "torch" else TENSORFLOW
        index.add(name, version, code.format(cuda=build.cuda, architectures=build.architectures))


def placements(project, monkeypatch, pythons):
    """Where each case of `reported` would run."""
    monkeypatch.setattr(os, "environ", project.env)
    monkeypatch.setattr(host, "machine", cache(devices.machine.__wrapped__))
    monkeypatch.setattr(host, "free_bytes", cache(devices.free_bytes))
    here = host.Host(RunnerSettings(pythons=pythons), SimpleNamespace(retired=dict, append=print))
    for case in load_matrix("reported", ["gpu"]):
        if case.framework in pythons and not case.unsupported:
            with here.lease(case) as placement:
                yield case, placement


@pytest.mark.parametrize("name", MACHINES)
def test_the_first_run_on_a_healthy_machine(project, gpus, index, monkeypatch, name):
    state, releases, findings, too_big = MACHINES[name]
    for file, value in state.items():
        (gpus / file).write_text(str(value))
    offer(index)
    picks = project.json("setup", "--dry-run")["environments"]
    assert [pick["version"] for pick in picks] == releases

    made = project.json("setup", code=int(None in releases))["environments"]
    pythons = {each["framework"]: each["interpreter"] for each in made if each["version"]}
    found = project.json("doctor", *(f"--framework={each}" for each in pythons))["findings"]
    assert [(each["severity"], each["cause"]) for each in found] == findings

    left_out, used = set(), set()
    for case, placement in placements(project, monkeypatch, pythons):
        if placement.refusal:
            assert placement.excuse == "too-big", placement.refusal
            job = case.training
            words = [case.name, job.framework, job.model.batch_size, job.memory_fraction]
            left_out.add(" ".join(map(str, filter(None, words))))
        else:
            used.add(placement.gpu.uuid)
    assert left_out == {each for each in too_big if each.split()[1] in pythons}
    card = "MIG-fake0" if "mig0" in state else "GPU-fake1" if state["count"] > 1 else "GPU-fake0"
    assert used == {card}
