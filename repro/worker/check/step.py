"""Check a whole training step: its loss, every weight's gradient, and the optimizer's update."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..frameworks import builder_of
from ..frameworks.builder import Lines
from ..job import Array, Job, Mask
from ..tolerance import Rounding
from ..training.data import random_batch
from ..training.trainer import Trainer
from .network_reference import losses, outputs_of, updates
from .problems import affordable_length, deals, distinct_rows, seeded_weights
from .subject import Part, Subject, calibrated

_UPDATES, _PATTERN = 3, 251


def _plain(job: Job) -> Job:
    """Keras hands out no gradients, but its weights show them after a long step of plain SGD."""
    layers = tuple(x.without_dropout() for x in job.model.layers if x.type != "dropout")
    return job.with_model(layers=layers, accuracy=False, optimizer="sgd", learning_rate=1024.0)


def check_step(trainer: Trainer) -> None:
    job = _plain(trainer.job).with_model(lengths=(), seq_length=affordable_length(trainer.job))
    layers, random = job.model.layers, np.random.RandomState(job.seed)
    # Frameworks differ on an empty row. If padding goes wrong, the rest may still be right.
    padded = job.mask != "none" and "padding" not in trainer.reporter.broken
    mask: Mask = "left" if job.mask == "left" else "right"
    drawn = replace(job, mask=mask if padded else "none").with_model(batch_size=distinct_rows(job))
    (x, y), deal = random_batch(drawn, random), deals(job, random)[1]
    weights = [seeded_weights(*pair, random) for pair in job.model.with_inputs()]
    builder = builder_of(job, trainer.KERAS)

    def work_out(rounded: Rounding) -> list[Part]:
        outputs = outputs_of(job, weights, x, {}, rounded)
        answer, kept, _ = outputs[-1]
        counts = np.bincount(deal).reshape(-1, *[1] * (kept.ndim - 1))
        shares = counts * kept / (counts * kept).sum()
        each, gradient = losses(job.model, answer, y)
        loss = np.array([(each * shares).sum()])
        gradient = gradient * shares[..., None]
        parts: list[Part] = []
        for layer, output in [] if job.inference else reversed(list(zip(layers, outputs))):
            gradient, own = output.backward(gradient)
            parts[:0] = _gradients(job, layer.type, builder.own_weights(layer, own, gradient=True))
        least = max([0.0, *(part.least_scale for part in parts)]) / 25
        parts = [part._replace(least_scale=max(least, part.least_scale)) for part in parts]
        return [Part("the loss of a batch", loss, least_scale=0.25), *parts]

    before = builder.whole() + builder.weight_access()
    subject = Subject(trainer, builder, before + builder.step_test())
    own = [each for pair in zip(layers, weights) for each in builder.own_weights(*pair)]
    subject.start(own)
    subject.run({"x": x, "y": y}, deal)
    for number, part in enumerate(calibrated(work_out)):
        subject.compare("step-gradient" if number else "loss", number, part, "step ")
    if not job.inference:
        _check_update(trainer, subject, before, own, job.seed)


def _gradients(job: Job, kind: str, arrays: list[Array]) -> list[Part]:
    least = max(float(np.abs(each).max()) for each in arrays) / 4  # a few values may cancel out
    return [
        Part(
            f"that of weight {number} of a layer of type {kind}",
            each,
            kind="gradient",
            least_scale=least,
            has_kinks=job.model.has_relu,
        )
        for number, each in enumerate(arrays)
    ]


def _check_update(
    trainer: Trainer, built: Subject, before: Lines, weights: list[Array], seed: int
) -> None:
    """Each weight gets a pattern of gradients. They start at zero, where any step shows."""
    rate = max(trainer.job.model.learning_rate, 1e-4)  # a smaller step is lost in float16
    job = trainer.job.with_model(learning_rate=rate)
    builder, shape, random = (
        builder_of(job, trainer.KERAS),
        (_UPDATES, _PATTERN),
        np.random.RandomState(seed),
    )
    gradients = (random.uniform(4, 16, shape) * random.choice([-1, 1], shape)).astype("float32")
    subject = Subject(trainer, builder, builder.update_test(), before, built.names)
    subject.start([0 * each for each in weights])
    moved = np.cumsum(list(updates(job.model, gradients)), 0)
    for step, (gradient, right) in enumerate(zip(gradients, moved), 1):
        subject.run({"pattern": gradient}, np.arange(_PATTERN))
        for number, weight in enumerate(weights):
            name = f"weight {number} after update {step} of {job.model.optimizer}"
            tiled = np.resize(right.astype("float32"), weight.shape)
            part = Part(name, tiled, kind="gradient", least_scale=4 * np.abs(right).max())
            subject.compare("update", number, part, "update ")
