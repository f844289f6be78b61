"""The check of each layer by itself, against faults planted in what a layer gives."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

from repro.worker.check.layers import check_layers
from repro.worker.check.subject import Subject
from repro.worker.protocol import Stop
from tests.support.jobs import job
from tests.support.worker import GRU, LSTM, Fixed, attempted, broken, own, trainer

pytestmark = pytest.mark.slow


def small(framework, **settings):
    shape = {"model": "imdb", "batch_size": 5, "units": 8, "seq_length": 60, "steps": 1}
    return job(framework=framework, validation_steps=0, **shape | settings).with_model(lengths=())


def of_layers(described):
    check_layers(made := trainer(described))
    return made.reporter


def tamper(monkeypatch, number, place, change):
    """Change that result, from the full-sized run for which `change` first says so."""
    result, runs = Subject.result, itertools.count(1)

    def tampered(self, asked):
        array = result(self, asked).copy()
        if asked == number % len(self.results):
            array[place] = change(array[place], next(runs))
        return array

    monkeypatch.setattr(Subject, "result", tampered)


ALL = np.s_[:]
# In torch, a bidirectional LSTM gives its output, two states, and then the gradients.
FAULTS = {
    r"output .* off by 0\.01 ": (0, ALL, lambda x, run: x * 1.01),
    r"output .* time step 41,": (0, np.s_[:, 41], lambda x, run: -x),
    "output .* row 4, time step 7, unit 3": (0, np.s_[4, 7, 3], lambda x, run: x + 0.01),
    "output .* row 2, time step 5": (0, np.s_[2, 5, 1], lambda x, run: x + 0.01 * (run == 2)),
    "time step 9, unit 0 is off by nan": (0, np.s_[1:-1, 9], lambda x, run: np.nan),
    r"hidden state .* layer and direction 1,": (1, np.s_[:, 1], lambda x, run: x * 1.01),
    "cell state .* row 4, layer and direction 0": (2, np.s_[4, 0], lambda x, run: x + 0.01),
    r"input gradient .* time step 2,": (3, np.s_[:, 2], lambda x, run: 0),
    "gradient of weight 5": (9, ALL, lambda x, run: x * 1.01),
    "gradient of weight 7": (-1, ALL, lambda x, run: x * 1.01),  # the second bias
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_planted_fault_is_caught_and_located(monkeypatch, message):
    tamper(monkeypatch, *FAULTS[message])
    (found,) = of_layers(small("torch")).broken.values()
    assert re.search(message, found.where)
    assert found.property == ("gradient" if "gradient" in message else "output")


@pytest.mark.parametrize(("number", "noun"), [(4, "final cell state"), (-1, "gradient of weight")])
def test_keras_gives_all_of_that_too(monkeypatch, number, noun):
    tamper(monkeypatch, number, ALL, lambda x, run: x * 1.01)
    (found,) = of_layers(small("tensorflow")).broken.values()
    assert noun in found.where


def test_tf32_is_also_checked_with_it_off(monkeypatch):
    described = replace(small("torch"), precision="tf32")
    assert {"tf32 output", "float32 output"} < set(of_layers(described).errors)
    tamper(monkeypatch, 0, ALL, lambda x, run: x * 1.001)
    assert "in float32" in of_layers(described).broken["output"].where


def test_a_check_that_misses_the_gpu_is_a_fallback(monkeypatch):
    made = trainer(small("torch"))
    proving = made.proving

    def elsewhere(*arguments):
        proved = proving(*arguments)
        return lambda data: (proved(data)[0], replace(proved(data)[1], device="gpu"))

    monkeypatch.setattr(made, "proving", elsewhere)
    with pytest.raises(Stop, match="in the check, it ran on the GPU"):
        check_layers(made)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_half_precisions_are_within_their_tolerances(framework, precision):
    reporter = attempted(own(LSTM, framework=framework, precision=precision))
    assert not reporter.broken
    assert reporter.errors[f"{precision} output"] > 1e-4


def test_a_fused_stack_with_dropout_repeats_itself():
    layer = {"type": "gru", "units": 6, "num_layers": 3, "dropout": 0.5, "bidirectional": True}
    assert of_layers(own(layer, mask="right")).errors["repeated float32 gradient"] == 0


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_initial_states_and_their_gradients_are_checked(monkeypatch, framework, cell):
    layer = {"type": cell, "units": 6, "bidirectional": True, "initial_state": True}
    states = 1 + (cell == "lstm")
    if framework == "torch":
        layer |= {"num_layers": 2} | ({"projection": 4} if cell == "lstm" else {})
    else:
        states *= 2
    mask = "left" if (framework, cell) == ("tensorflow", "gru") else "right"
    tamper(monkeypatch, 2 * states + 1, ALL, lambda x, run: x * 1.01)
    (found,) = of_layers(own(layer, framework=framework, mask=mask)).broken.values()
    assert "gradient of the initial" in found.where


def test_every_broken_property_is_listed(monkeypatch):
    from torch import nn

    forward = nn.LSTM.forward
    monkeypatch.setattr(nn.LSTM, "forward", lambda self, x: forward(self, x * 1.01))
    assert {"output", "gradient", "network"} <= broken(own(LSTM)).keys()


@pytest.mark.parametrize("more", [{}, {"stateful": True}])
def test_go_backwards(monkeypatch, more):
    described = own(LSTM | more | {"go_backwards": True}, framework="tensorflow", mask="right")
    assert not broken(described)
    monkeypatch.setattr("keras.layers.LSTM.go_backwards", Fixed(False), raising=False)
    assert "output" in broken(described)


def test_reset_after():
    layer = GRU | {"reset_after": False, "bidirectional": True}
    described = own(layer, framework="tensorflow", mask="right")
    assert not described.cudnn
    assert trainer(described).layers[0].forward_layer.cell.reset_after is False
    assert not broken(described)


@pytest.mark.parametrize("mask", ["none", "right"])
def test_batch_first(mask):
    described = own(LSTM | {"dropout": 0.3}, GRU | {"stateful": True}, batch_first=False, mask=mask)
    assert not any(layer.batch_first for layer in trainer(described).names["layers"])
    assert not broken(described)
