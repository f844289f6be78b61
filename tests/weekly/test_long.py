"""Over the stand-in, and too slow for every change."""

import subprocess

import pytest

from repro.diagnosis.diagnose import diagnose

pytestmark = pytest.mark.parametrize("framework", ["tensorflow", "torch"])


def test_memory_limits_hold_where_nvml_gives_no_size(card, gpus, framework):
    (gpus / "unsupported").write_text("MemoryInfo")
    large = {"model": "rmsprop-120", "framework": framework, "batch_size": 4096, "steps": 1}
    # Neither is a multiple of 2 MiB, which TensorFlow 2.22 would take for no limit at all.
    card.matrix(large | {"memory_fraction": 0.02}, large | {"memory_limit_gib": 0.08})
    card.run(tier="gpu", code=1)
    assert [attempt["cause"] for attempt in card.attempts()] == ["out-of-memory"] * 2


def test_a_shrunk_case_exports_as_a_script_that_fails_the_same_way(card, framework):
    case = {
        "model": "rmsprop-120",
        "framework": framework,
        "env": {"STANDIN_FAULT": "weights:1:5000"},
    }
    card.matrix(case | {"batch_size": 2, "units": 1, "seq_length": 1, "steps": 1})
    card.run(tier="gpu", code=1)
    result = card.json("shrink", "--run=results", *card.python_options)
    assert set(result["smallest"].values()) == {1}
    card.run("--matrix=shrink/smallest.toml", tier="gpu", code=1)
    card.repro("export", "--run=shrink", "--budget=0.000001s")  # the script is run below
    command = [card.pythons[framework], card.folder / "export/reproduce.py"]
    done = subprocess.run(command, env=card.env, capture_output=True)
    assert done.returncode == 1
    assert diagnose([done.stderr]).cause == card.attempts()[0]["cause"] == "cudnn-execution"
