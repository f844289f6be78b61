"""Seeded random models, which a sound stack must pass.

`python -m tests.support.healthy FRAMEWORK TIER FIRST LAST` makes those attempts in this process.
It imports only the worker, so it runs in a framework's own interpreter.
"""

import collections
import sys

import numpy as np

from repro.worker.attempt import attempt
from repro.worker.job import Job, Layer, Model, changed
from repro.worker.protocol import Finished, Order
from repro.worker.training.reporter import Reporter


def drawn(framework, tier, seed):
    random = np.random.RandomState(seed)

    def pick(*values):
        return values[random.randint(len(values))]

    is_torch = framework == "torch"

    def block():
        kind = pick("lstm", "lstm", "gru", "rnn" if is_torch else "gru")
        layer = Layer(
            kind,
            pick(1, 2, 4, 9, 16, 32),
            activation=pick("tanh", "relu") if kind == "rnn" else "",
            bidirectional=pick(True, False),
            bias=pick(True, True, not is_torch),
            dropout=pick(0, 0, 0, 0.01, 0.2, 0.9),
            num_layers=pick(1, 1, 1 + is_torch),
            **{pick("stateful", "initial_state"): pick(is_torch, False, False)},
        )
        dense = Layer("dense", pick(3, 16), pick("linear", "relu"))
        return [layer, *pick([], [], [dense], [Layer("dropout", rate=pick(0.01, 0.5, 0.95))])]

    tokens = [Layer("embedding", vocabulary=pick(3, 50), size=pick(1, 8))] * pick(0, 0, 1)
    loss, activation = pick(
        ("mse", "linear"),
        ("mse", "softmax"),
        ("binary-crossentropy", pick("sigmoid", "linear")),
        ("categorical-crossentropy", pick("softmax", "linear")),
    )
    layers = [layer for _ in range(pick(1, 1, 2)) for layer in block()]
    model = Model(
        (*tokens, *layers, Layer("dense", pick(2, 3, 20), activation)),
        seq_length=pick(1, 2, 7, 20),
        features=None if tokens else pick(1, 5),
        loss=loss,
        optimizer=pick("adam", "rmsprop", "sgd"),
        batch_size=pick(1, 5, 32),
        steps=pick(1, 3, 20, 40),
        steps_per_epoch=pick(None, 9),
        validation_steps=pick(0, 1),
        loss_at_every_step=pick(True, False),
    )
    return Job(
        framework,
        model,
        tier,
        seed=seed,
        precision=pick("float32", "tf32" if tier == "gpu" else "float32", "float16", "bfloat16"),
        mask=pick("none", "right" if is_torch else "none"),  # the newest Keras drops masks
        read_loss=pick(True, True, False),
        inference=pick(False, False, False, True),
    )


def alarms(jobs, worst=None):
    """`worst` gathers the largest error of each kind."""
    for job in jobs:
        reporter = Reporter(Order(job), len)
        reporter.send = (events := []).append
        try:
            attempt(job, reporter)
        except Exception as error:
            yield f"{changed(job)}: {error!r}"
            continue
        finally:
            if job.framework != "torch":
                sys.modules["keras"].mixed_precision.set_global_policy("float32")
        assert isinstance(events[-1], Finished)
        if reporter.broken or events[-1].confirmed != job.steps:
            yield f"{changed(job)}: {list(map(str, reporter.broken.values()))}"
        for kind, error in reporter.errors.items() if worst is not None else ():
            worst[kind] = max(worst[kind], error)


if __name__ == "__main__":
    framework, tier, *seeds = sys.argv[1:]
    jobs = [drawn(framework, tier, seed) for seed in range(*map(int, seeds))]
    errors, count = collections.defaultdict(float), 0
    for alarm in alarms(jobs, errors):
        count += 1
        print("alarm:", alarm, flush=True)
    print(*(f"{kind}: {error:.1e}" for kind, error in sorted(errors.items())), sep="\n")
    sys.exit(print(f"{count} false alarms in {len(jobs)} attempts") or bool(count))
