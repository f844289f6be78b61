"""Faults in a few rows, now and then, or only a little, under the whole of an attempt."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro.worker.training.laps import Schedule
from tests.support.jobs import job
from tests.support.worker import DENSE, DROPOUT, LSTM, attempted, broken, own
from tests.support.wrong import plant

pytestmark = pytest.mark.slow
SIZES = {"batch_size": 64, "units": 16, "seq_length": 24, "steps": 300, "validation_steps": 0}


def reported(framework="torch", **axes):
    return job(model="rmsprop-120", framework=framework, **SIZES | axes)


def forward(factor):
    return lambda *place: (factor(*place),) * 2


def backward(factor):
    return lambda *place: (1, factor(*place))


def some(rows):
    return (rows >= 32) & (rows < 40)


SHORT, HALF = {"steps": 3}, {"steps": 3, "precision": "float16"}
# The property that must break, the fault, and the case's axes.
FAULTS = {
    "a row is zero": ("output", forward(lambda n, rows, t: rows != 21), SHORT),
    "rows are negated": ("output", forward(lambda n, rows, t: 1 - 2 * some(rows)), SHORT),
    "backward drops rows": ("gradient", backward(lambda n, rows, t: ~some(rows)), SHORT),
    "one step": ("laps", forward(lambda n, rows, t: 1 + 2 * (n == 150)), {}),
    "a whole epoch": ("laps", forward(lambda n, rows, t: 1 - 2 * (100 < n <= 200)), {}),
    "one backward pass": ("laps", backward(lambda n, rows, t: 1 - 2 * (n == 77)), {}),
    "every tenth": ("laps", forward(lambda n, rows, t: 1 + (n % 10 == 0) * (rows == 5) / 2), {}),
    "noise that sets in": (
        "laps",
        forward(lambda n, rows, t: 1 + (100 < n < 250) * np.sin(n * n + rows) / 100),
        {},
    ),
    "short lengths": (
        "output",
        forward(lambda n, rows, t: 0.5 if t < 20 else 1),
        SHORT | {"shortest_length": 10},
    ),
    "one length": (
        "output",
        forward(lambda n, rows, t: 0.5 if t == 17 else 1),
        SHORT | {"shortest_length": 10},
    ),
    "bfloat16": ("gradient", backward(lambda *_: 0.87), SHORT | {"precision": "bfloat16"}),
    "float16": ("output", forward(lambda *_: 1.012), HALF),
    "in inference": (
        "laps",
        forward(lambda n, rows, t: 1 + (n == 40) * (rows == 63) / 100),
        {"inference": True, "read_loss": False},
    ),
}
IN_KERAS = ["backward drops rows", "one backward pass", "in inference", "float16"]


@pytest.mark.parametrize(
    ("framework", "name"), [*(("torch", n) for n in FAULTS), *(("tensorflow", n) for n in IN_KERAS)]
)
def test_it_is_a_wrong_result(monkeypatch, framework, name):
    property, fault, axes = FAULTS[name]
    plant(monkeypatch.setattr, framework, fault)
    assert property in broken(reported(framework, **axes))


@pytest.mark.parametrize("steps", [1, 2, 9, 20, 41])
@pytest.mark.parametrize("axes", [{}, {"read_loss": False, "feed": "dataset"}])
def test_every_step_is_confirmed_from_the_first_to_the_last(monkeypatch, steps, axes):
    sizes = {"steps_per_epoch": 8, "seq_length": 2}
    described = own(LSTM | {"stateful": True}, DROPOUT, DENSE, steps=steps, sizes=sizes, **axes)
    assert not broken(described)
    for step in {1, steps, *range(3, steps, 5)}:
        with monkeypatch.context() as patch:
            plant(patch.setattr, "torch", backward(lambda n, *_, step=step: 1 - 2 * (n == step)))
            assert list(broken(described)) == ["laps"]


def test_the_failure_names_the_step_and_says_whether_it_came_again(monkeypatch):
    with monkeypatch.context() as patch:
        plant(patch.setattr, "torch", FAULTS["one step"][1])
        where = broken(reported())["laps"]
    assert re.search(r"step 150\b.*did not come again.*agree with steps \d+ to \d+", where)
    plant(monkeypatch.setattr, "torch", FAULTS["every tenth"][1])
    assert "It came again" in broken(reported())["laps"]


def test_noise_passes_and_does_not_hide_a_fault(monkeypatch):
    random, strikes = np.random.RandomState(0), []

    def noisy(call, rows, length):
        return 1 + 2e-5 * random.standard_normal(len(rows)) + 0.02 * (call in strikes), 1

    plant(monkeypatch.setattr, "torch", noisy)
    reporter = attempted(reported(steps=100))
    assert (reporter.broken, reporter.errors["lap float32 answers"] > 1e-5) == ({}, True)
    monkeypatch.undo()
    strikes.append(90)
    plant(monkeypatch.setattr, "torch", noisy)
    assert list(broken(reported(steps=100))) == ["laps"]


def test_laps_that_never_repeat_fail_at_the_ceiling(monkeypatch):
    random = np.random.RandomState(0)
    plant(monkeypatch.setattr, "torch", lambda *_: (1 + 0.3 * random.standard_normal(), 1))
    assert "(tolerance 0.05)" in broken(reported())["laps"]


def test_a_case_that_does_not_read_its_loss_reads_nothing_between_steps(monkeypatch):
    import torch

    reads, counts = [], []
    for name in ("item", "tolist", "numpy", "cpu", "__float__", "__bool__"):
        real = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda x, real=real: reads.append(1) or real(x))
    plant(monkeypatch.setattr, "torch", lambda *_: counts.append(len(reads)) or (1, 1))
    attempted(own(LSTM, DENSE, sizes={"optimizer": "sgd"}, steps=200, read_loss=False))
    assert counts[1] == counts[199] < counts[-1]


def test_relu_gradients_are_compared(monkeypatch):
    import torch

    real = torch.nn.RNN.forward
    monkeypatch.setattr(
        torch.nn.RNN, "forward", lambda self, x: real(self, 10 * x.detach() - 9 * x)
    )
    layer = {"type": "rnn", "units": 8, "activation": "relu"}
    for precision in ("float32", "bfloat16"):
        assert "gradient" in broken(own(layer, precision=precision))


def test_float16_may_skip_only_its_first_steps(monkeypatch):
    plant(monkeypatch.setattr, "tensorflow", backward(lambda *_: 1e30))
    described = own(LSTM, DENSE, framework="tensorflow", precision="float16", check=False)
    assert not broken(described)
    assert "weights-move" in broken(described.with_model(steps=60))


@settings(max_examples=50, derandomize=True, database=None, deadline=None)
@given(st.integers(1, 400))
def test_each_batch_runs_twice_and_no_stretch_of_steps_holds_only_whole_pairs(batches):
    schedule = list(Schedule(batches))
    assert sorted(schedule) == sorted([*range(batches)] * 2)
    for cut in range(1, len(schedule)):
        assert set(schedule[:cut]) & set(schedule[cut:])
