"""A sound card earns its passes."""

import re
import subprocess
import tomllib

from repro.cases.matrix import shipped_models
from repro.common.paths import MATRICES
from tests.support.project import SMALL


def test_every_shipped_model_passes_through_cudnn_on_two_cards(card):
    card.matrix(SMALL | {"model": list(shipped_models())})
    assert "PASSED on the GPU: 10 passed." in card.run("-n", 2, tier="gpu")
    attempts = card.attempts()
    assert {attempt["stack"]["gpu_uuid"] for attempt in attempts} == {"GPU-fake0", "GPU-fake1"}
    for attempt in attempts:
        proof, errors, stack = attempt["proof"], attempt["errors"], attempt["stack"]
        assert proof["forward"] == proof["backward"] == proof["calls"] > 0
        assert (attempt["isolation"], attempt["steps"]) == ("fork", 3)
        assert attempt["first_loss"] != attempt["last_loss"]
        assert all([stack["cuda"], stack["cudnn"], attempt["gpu"]["peak_bytes"]])
        # The stand-in rounds to TF32 only where the framework's descriptor allows it.
        assert errors["float32 output"] < 1e-6 < 1e-5 < errors["tf32 output"]


def test_a_model_passes_spawned(card, framework):
    card.matrix(SMALL | {"model": "rmsprop-120", "framework": framework, "check": False})
    assert "PASSED on the GPU: 1 passed." in card.run("--isolation=spawn", tier="gpu")
    assert {attempt["isolation"] for attempt in card.attempts()} == {"spawn"}


def test_the_other_axes_pass(card, framework):
    one = SMALL | {"model": "imdb", "framework": framework}
    layer = {"type": "lstm", "units": 6, "num_layers": 3, "dropout": 0.5, "bidirectional": True}
    fused = {"layers": [layer, {"type": "dense", "units": 1}], "features": 4, "seq_length": 9}
    limits = {"memory_growth": True}, {"memory_limit_gib": 1}
    own = {
        "torch": [one | {"model": "fused", "mask": "right"}, one | {"cell": "rnn"}],
        "tensorflow": [one | {"check": False} | each for each in limits],
    }
    card.matrix(
        one | {"cell": "gru", "mask": "right", "cudnn": [True, False]},
        one | {"precision": "float16", "mask": "right"},
        one | {"precision": "bfloat16", "read_loss": False},
        *own[framework],
        models={"fused": fused},
    )
    assert "PASSED on the GPU: 6 passed." in card.run(tier="gpu")
    for attempt in card.attempts():
        assert bool(attempt["proof"]["backward"]) == ("nocudnn" not in attempt["case"])


def test_a_card_that_never_repeats_itself_raises_no_alarm(card):
    command = [card.pythons["torch"], "-m", "tests.support.healthy", "torch", "gpu", "0", "12"]
    said = subprocess.check_output(command, env=card.env | {"STANDIN_NOISE": "1"}, text=True)
    assert re.search("^lap float32 weights: [1-9]", said, re.M)


def test_a_control_is_not_failed_by_cublas_in_tf32(card):
    forced = {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}
    card.matrix(SMALL | {"model": "stacked", "framework": "torch", "cudnn": False, "env": forced})
    card.run(tier="gpu")
    errors = card.attempts()[0]["errors"]
    assert errors["float32 output"] < 1e-6 < 1e-5 < errors["tf32 output"]


def test_shipped_cases_reach_each_algorithm_that_torch_picks(card, gpus):
    for name, value in {"count": 1, "capability0": 90, "processors0": 132}.items():
        (gpus / name).write_text(str(value))
    card.env["STANDIN_ASKED"] = str(path := card.folder / "asked.txt")
    shipped = tomllib.loads((MATRICES / "nightly.toml").read_text())
    card.matrix(shipped["cases"][-1] | {"cell": "lstm", "steps": 2}, models=shipped["models"])
    card.run(tier="gpu")
    assert set(re.findall(r"algorithm=(\d)", path.read_text())) == {"0", "1", "3"}


def test_bfloat16_keeps_the_usual_math_and_is_not_run_where_torch_avoids_cudnn(card, gpus):
    card.env["STANDIN_ASKED"] = str(path := card.folder / "asked.txt")
    one = SMALL | {"model": "rmsprop-120", "framework": "torch", "precision": "bfloat16"}
    card.matrix(one, one | {"cudnn": False})
    card.run(tier="gpu")
    assert set(re.findall(r"type=9 math=(\d)", path.read_text())) == {"0"}
    for name in ("capability0", "capability1"):
        (gpus / name).write_text("75")
    assert "only with compute capability 8" in card.run(tier="gpu")
    assert [each["outcome"] for each in card.attempts()] == ["not-run", "passed"]
