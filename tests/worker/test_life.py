from unittest.mock import Mock

import numpy as np
import pytest

from repro.worker.protocol import Stop
from repro.worker.training.life import Life
from repro.worker.training.reporter import Reporter
from tests.support.jobs import job


def after_training(changes, scale=1.0, model="rmsprop-120", units=32):
    """`changes` are added to the recurrent layer's weights and to the output's bias."""
    weights = [[np.zeros(2), np.zeros(2)], [np.full(2, change) for change in changes]]
    trainer = Mock(weights=iter(weights).__next__, loss_scale=iter([1.0, scale]).__next__)
    Life(job(model=model, framework="torch", units=units), trainer).require(None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [([0, 0], "changed no weight$"), ([0, 1], "recurrent layer 1"), ([1, np.nan], "not finite")],
)
def test_weights_must_move(changes, message):
    after_training([1, 1])
    with pytest.raises(Stop, match=message):
        after_training(changes)


def test_what_rightly_leaves_weights_alone():
    after_training([0, 0], scale=0.25)  # float16 skipped every step
    after_training([0, 1], model="lstm-256", units=1)  # dropout took its one unit
    with pytest.raises(Stop):
        after_training([0, 1], model="lstm-256")


@pytest.mark.parametrize("loss", [-0.5, float("nan"), float("inf")])
def test_an_impossible_loss(loss):
    with pytest.raises(Stop, match="wrong-result: the loss is"):
        Reporter().step(loss)


def test_in_inference_the_answers_must_depend_on_the_batch():
    inferring, batch = job(model="rmsprop-120", framework="torch", inference=True), np.ones(3)
    Life(inferring, Mock(predict=np.tanh)).require(batch)
    with pytest.raises(Stop, match="the very same answers"):
        Life(inferring, Mock(predict=np.zeros_like)).require(batch)
