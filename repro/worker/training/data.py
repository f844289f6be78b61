"""Seeded synthetic batches. A few are made up front and reused, so the GPU never waits."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from ..job import Array, Job, Model

_POOL_BATCHES = 8
_POOL_VALUES = 2**25


class Batches:
    def __init__(self, job: Job) -> None:
        model = job.model
        # Unlike Generator, RandomState gives the same numbers in every NumPy release.
        random = np.random.RandomState(job.seed)
        count = min(_POOL_BATCHES, _batches_that_fit(model))
        self._pool = [random_batch(job, random) for _ in range(count)]
        self._lengths = model.lengths or [model.seq_length]
        self._job = job

    def __getitem__(self, step: int) -> tuple[Array, Array]:
        x, y = self._pool[step % len(self._pool)]
        length = self._lengths[step % len(self._lengths)]
        kept = slice(-length, None) if self._job.mask == "left" else slice(length)
        if self._job.model.loss_at_every_step:
            y = np.ascontiguousarray(y[:, kept])
        return np.ascontiguousarray(x[:, kept]), y

    def joined(self, steps: Sequence[int]) -> tuple[Array, Array]:
        """These steps' batches as one pair of arrays."""
        x, y = map(np.concatenate, zip(*(self[step] for step in steps)))
        return x, y


def epoch_steps(job: Job) -> int:
    """Arrays hold a whole epoch at once, so there it is no longer than fits."""
    steps = job.model.steps_per_epoch or job.model.steps
    return min(steps, _batches_that_fit(job.model)) if job.feed == "arrays" else steps


def _batches_that_fit(model: Model) -> int:
    values = model.batch_size * model.seq_length * (model.features or 1)
    if model.loss_at_every_step:
        values += model.batch_size * model.seq_length * model.layers[-1].width
    return max(1, _POOL_VALUES // values)


def _is_padded(job: Job) -> bool:
    """Tokens of changing length are padded whether or not the model masks them."""
    model = job.model
    return job.mask != "none" or bool(model.lengths and not model.features)


def mask_of(job: Job, x: Array) -> Array:
    """By row and time step: whether the model is to take it for data, and not for padding."""
    return np.asarray((np.atleast_3d(x) != 0).any(2) | (job.mask == "none"))


def random_mask(job: Job, random: np.random.RandomState, rows: int, length: int) -> Array:
    """By row and time step: whether it holds data, and not padding."""
    lengths = random.randint(1, length + 1, rows)
    lengths[-1], lengths[0] = max(1, length // 2), length  # whatever the seed, there is padding
    if job.mask == "empty-row":
        lengths[-1] = 0
    mask: Array = np.arange(length) < lengths[:, None]
    return mask[:, ::-1].copy() if job.mask == "left" else mask


def random_batch(job: Job, random: np.random.RandomState) -> tuple[Array, Array]:
    model = job.model
    rows, length = model.batch_size, model.seq_length
    x: Array
    y: Array
    if model.features:
        x = random.standard_normal((rows, length, model.features)).astype("float32")
    else:
        x = random.randint(1, model.layers[0].vocabulary, (rows, length)).astype("int64")
    if _is_padded(job):
        x[~random_mask(job, random, rows, length)] = 0
    outputs = model.layers[-1].width
    places = (rows, length) if model.loss_at_every_step else (rows,)
    if model.loss == "mse":
        y = random.rand(*places, outputs)
    elif model.loss == "binary-crossentropy":
        y = random.randint(0, 2, (*places, outputs))
    else:
        y = random.randint(0, outputs, (*places, 1)) == np.arange(outputs)
    return x, y.astype("float32")
