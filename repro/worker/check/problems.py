"""Seeded weights and inputs of order one, and batches that are dealt from a few distinct rows.

Trained weights can be so small that errors hide, or so large that rounding is amplified into a
false alarm.
"""

from __future__ import annotations

import numpy as np

from ..job import GATES, Array, Job, Layer, Weights

# The seeded weights make values of about this size. A layer with few units may give only smaller
# ones by chance, and their errors are no smaller for that.
USUAL_SIZE = 0.25
_FEWEST_ROWS = 3
_MOST_VALUES = 2**21  # of all gates at all time steps, for which the reference takes under a second


def seeded_weights(layer: Layer, width: int, random: np.random.RandomState) -> Weights:
    def drawn(name: str, shape: tuple[int, ...]) -> Array:
        # A recurrent kernel has a norm near one, so that rounding errors fade along the sequence.
        # With relu nothing else bounds the state.
        root, halved = shape[0] ** 0.5, 1 + (layer.activation == "relu")
        sizes = {"embeddings": 1, "bias": 5, "kernel": root, "projection": 2 * root}
        size = sizes.get(name, (root + shape[-1] ** 0.5) * halved)
        return np.asarray(random.standard_normal(shape) / size, "float32")

    return [[drawn(*pair) for pair in group.items()] for group in layer.weight_shapes(width)]


def distinct_rows(job: Job) -> int:
    """How many the reference works out: all of a small batch, and a few of a large one."""
    affordable = _MOST_VALUES // (_gates(job) * job.model.seq_length)
    return min(job.model.batch_size, max(_FEWEST_ROWS, affordable))


def affordable_length(job: Job) -> int:
    return min(job.model.seq_length, max(2, _MOST_VALUES // (_gates(job) * distinct_rows(job))))


def some_lengths(job: Job, random: np.random.RandomState) -> list[int]:
    """The shortest, the longest, and one or more at random: all, if that is quick. Longest last."""
    *others, longest = sorted({job.model.seq_length, *job.model.lengths})
    affordable = 2 * _MOST_VALUES // (_gates(job) * max(16, distinct_rows(job)) * longest)
    drawn = random.permutation(others[1:])[: max(1, min(16, affordable))]
    return [*others[:1], *sorted(map(int, drawn)), longest]


def _gates(job: Job) -> int:
    return sum(GATES[x.type] * x.units * x.directions * x.num_layers for x in job.model.recurrent)


def deals(job: Job, random: np.random.RandomState) -> list[Array]:
    """For each row of the batch, which distinct row it is. Both deals use each equally often.

    In the first, neighbours differ. The second is shuffled, so a row with another's answer shows.
    """
    in_turn = np.arange(job.model.batch_size) % distinct_rows(job)
    return [in_turn, random.permutation(in_turn)]
