"""The worker's own code, in the test's process. The product never imports a framework there."""

import os

from repro.worker import attempt
from repro.worker.protocol import Order
from repro.worker.training.reporter import Reporter
from repro.worker.training.trainer import trainer_of
from tests.support.jobs import job

os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
os.environ["OMP_NUM_THREADS"] = "1"  # threads that spin are slow beside other tests

LSTM, GRU = {"type": "lstm", "units": 8}, {"type": "gru", "units": 8}
DENSE, DROPOUT = {"type": "dense", "units": 3}, {"type": "dropout", "rate": 0.4}


def own(*layers, sizes=None, framework="torch", **axes):
    model = {"layers": list(layers), "features": 4, "seq_length": 12, "batch_size": 4, "steps": 2}
    return job(models={"m": model | (sizes or {})}, model="m", framework=framework, **axes)


def trainer(described):
    kind = trainer_of(described.framework)
    kind.configure(described)
    return kind(described, Reporter(Order(described), len))


def attempted(described):
    """Its reporter, which holds the errors and what broke."""
    reporter = Reporter(Order(described), len)
    try:
        attempt.attempt(described, reporter)
    finally:
        if described.is_half and described.framework == "tensorflow":
            __import__("keras").mixed_precision.set_global_policy("float32")
    return reporter


def broken(described):
    return {name: each.where for name, each in attempted(described).broken.items()}


class Fixed:
    """On a class, it makes the instances ignore the value that they are given."""

    def __init__(self, value):
        self._value = value

    def __get__(self, instance, owner):
        return self._value

    def __set__(self, instance, value):
        pass
