"""The advice fits the failure: on real tracebacks, on public threads, and step by step."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from repro.diagnosis import advice
from repro.diagnosis.explanation import as_json, as_text
from repro.diagnosis.symptoms import signs, symptoms
from tests.support import mistakes
from tests.support.logs import NEW_CONFIG, explain
from tests.support.project import TINY, planted

HERE = Path(__file__).parent
FAILED = "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"


def steps(log):
    return as_json(explain(log))["steps"]


def traceback(error, *frames):
    lines = ['  File "train.py", line 9, in step']
    lines += [f'  File "/lib/site-packages/torch/x.py", line 1, in {name}' for name in frames]
    return "\n".join(["Traceback (most recent call last):", *lines, error])


@pytest.mark.slow
@pytest.mark.parametrize("name", mistakes.MISTAKES)
def test_ordinary_mistakes(name):
    printed = subprocess.check_output([sys.executable, mistakes.__file__, name])
    logs = json.loads(printed.splitlines()[-1])
    assert logs.keys() == mistakes.MISTAKES[name].keys()
    for mistake, log in logs.items():
        found = explain(log)
        assert found.cause == "program-error", mistake
        assert re.search(mistakes.MISTAKES[name][mistake], steps(log)[0]), mistake
        assert re.match(r"[\w.]+: ", found.evidence[-2]), mistake
        assert found.evidence[-1].startswith("at "), mistake


def test_the_first_step_is_the_fix_in_most_public_threads():
    """Model-labelled, and the advice was tuned on them: this only guards against going back."""
    threads = json.loads((HERE / "threads.json").read_text(encoding="utf-8"))
    fixed = [bool(re.search(each["fix"], steps(each["log"])[0], re.I)) for each in threads]
    assert sum(fixed[:20]) >= 14
    assert sum(fixed[20:]) >= 8


def test_a_mistyped_condition_cannot_hide_a_step():
    known = {*signs().values(), "torch", "tensorflow", "jax", "onnxruntime", "paddle"}
    known |= {"ctranslate2", "windows", "linux", "new_driver", "old_card", "batch_of_1", "small"}
    known |= {"short", "on_gpu", "no_cudnn", "trained", "blocking", "suites_model", "resembles"}
    used = {
        condition.lstrip("!")
        for symptom in symptoms()
        for conditions, _ in advice.conditional_steps(symptom)
        for condition in conditions
    }
    assert used <= known


@pytest.mark.parametrize(
    ("frame", "first"),
    [
        ("ctc_loss", "CTC"),
        ("to", "start"),
        ("parallel_apply", "DataParallel"),
        ("_worker_loop", "DataLoader"),
        ("forward", "An earlier kernel"),
    ],
)
def test_one_message_under_different_frames(frame, first):
    log = traceback(FAILED, frame)
    assert first in steps(log)[0]
    assert len(steps(log)) <= 3
    assert explain(log).evidence == [FAILED, "at train.py:9, in step"]


@pytest.mark.parametrize(
    ("card", "cause"), [("RTX 3060", "unsupported-gpu"), ("GTX 1080", "cudnn-execution")]
)
def test_the_logs_cuda_is_set_against_its_card(card, cause):
    log = f"opened dynamic library libcudart.so.10.0\nname: GeForce {card}\n{FAILED}"
    assert explain(log).cause == cause


def test_a_plain_exception_is_the_programs_unless_the_gpu_complained():
    mine = traceback("KeyError: 'label'")
    assert explain(mine).cause == "program-error"
    assert explain(f"CUDA error: something new\n{mine}").cause == "unknown"
    assert explain(traceback("KeyError: 'label'", "forward")).cause == "unknown"


@pytest.mark.parametrize(
    ("log", "fact", "step"),
    [
        ("CUDNN_STATUS_EXECUTION_FAILED", NEW_CONFIG.replace("12, 256", "12, 1"), "Halve"),
        ("Segmentation fault", "Current thread 0x01 (most recent call first):", "faulthandler"),
        ("Segmentation fault", "torch 2.13.0+cpu", "cuDNN"),
    ],
)
def test_a_fact_rules_a_step_out(log, fact, step):
    assert step in " ".join(steps(log))
    assert step not in " ".join(steps(f"{fact}\n{log}"))


def test_a_small_shape_does_not_fill_the_card():
    assert "fills the card" not in as_text(explain(NEW_CONFIG.replace("12, 256", "300, 2")))


def test_an_abort_on_the_cpu_resembles_no_fault_of_a_gpu(project):
    project.matrix(TINY | {"batch_size": 1, "env": planted("abort")})
    project.run(code=1)
    (attempt,) = project.attempts()
    assert (attempt["ending"], attempt["known_faults"]) == ("SIGABRT", [])
    assert not re.search("cuDNN|faulthandler|Halve", " ".join(attempt["advice"]))


# What plain scripts printed: on the CPU, or with CUDA builds over the stand-in.
RECORDED = {
    "bad-index": ("program-error", "baddata.py:17", "below the embedding"),
    "length-0": ("program-error", "baddata.py:17", "length 0"),
    "abort": ("native-crash", "ckpt.py:8", "No recurrent layer"),
    "abort-in-a-thread": ("native-crash", "serve.py:8", "No recurrent layer"),
    "segfault-in-a-rank": ("native-crash", "ddp.py:9", "No recurrent layer"),
    "segfault-in-a-loader": ("native-crash", "loader.py:10", "DataLoader"),
    "backward-in-cudnn": ("cudnn-execution", "two_layers.py:8", "CUDA_LAUNCH_BLOCKING"),
    "cpu-autocast": ("unknown", "autocast.py:7", "known fault"),
    "keras-on-torch-stateful": ("unknown", "stateful.py:10", "known fault"),
    "keras-on-torch-no-cudnn": ("none", "", "flatten_parameters"),
    "tensorflow-with-no-driver": ("fallback", "cuInit", "sees no GPU"),
    "dropout-in-inference": ("none", "", "exit code"),
}


@pytest.mark.parametrize("name", RECORDED)
def test_real_output(name):
    log = (HERE / "recorded" / f"{name}.txt").read_bytes()
    cause, evidence, first = RECORDED[name]
    assert explain(log).cause == cause
    assert evidence in " ".join(explain(log).evidence)
    assert first in steps(log)[0]


def test_a_crash_inside_the_layer_is_not_put_elsewhere():
    log = (HERE / "recorded/abort.txt").read_text().replace('"ckpt.py"', '"nn/modules/rnn.py"')
    assert "cuDNN" in steps(log)[0]
