"""Check the network that trained, with its masks, states and dropout in place.

Each call differs from one that was right in a single way, so a wrong answer names its property.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..job import INITIAL_STATE, Array, Job, Weights
from ..training.data import mask_of, random_batch
from ..training.trainer import Trainer
from .layers import require_in_range
from .problems import deals, distinct_rows, seeded_weights
from .reference import recurrent, sigmoid
from .subject import TOLERANCES, Part, Subject

# The seeded weights make values of about this size. A layer with few units may give only smaller
# ones by chance, and their errors are no smaller for that.
_USUAL_SIZE = 0.25


def outputs_of(
    job: Job, weights: list[Weights], x: Array, carried: dict[int, list[Array]]
) -> list[Part]:
    """Each layer's, in inference. `carried` holds the states of stateful layers, and is updated."""
    model, mask, parts = job.model, mask_of(job, x), []
    for index, (layer, own) in enumerate(zip(model.layers, weights)):
        if layer.is_recurrent:
            shape, start = (len(x), len(own)), INITIAL_STATE * layer.initial_state
            initial = [np.full((*shape, width), start) for width in layer.state_widths]
            x, mask, states, _ = recurrent(layer, own, x, mask, carried.get(index, initial))
            if layer.stateful:
                carried[index] = states
            if not model.gives_sequences(index):  # frameworks differ on an empty row
                x, mask = (
                    states[0][:, -layer.directions :].reshape(len(x), -1),
                    np.asarray(mask.any(1)),
                )
        elif layer.type == "embedding":
            x = own[0][0][x]
        elif layer.type == "dense":
            x = _activated(layer.activation, x @ own[0][0].astype(float) + own[0][1])
        name, axes = (
            f"the output of layer {index + 1} ({layer.type})",
            ["row", *["time step"] * (x.ndim == 3), "unit"],
        )
        parts.append(Part(name, x, axes, kept=mask, least_scale=_USUAL_SIZE))
    return parts


def _activated(activation: str, x: Array) -> Array:
    if activation == "softmax":
        x = np.exp(x - x.max(-1, keepdims=True))
        return np.asarray(x / x.sum(-1, keepdims=True))
    if activation == "sigmoid":
        return np.asarray(sigmoid(x))
    return np.maximum(x, 0) if activation == "relu" else x


class NetworkCheck:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._job, self._builder = trainer, trainer.job, trainer.builder
        self._random = random = np.random.RandomState(self._job.seed)
        model = self._job.model
        self._weights = [seeded_weights(*pair, random) for pair in model.with_inputs()]
        pairs = zip(model.layers, self._weights)
        self._own = [each for pair in pairs for each in self._builder.own_weights(*pair)]
        self._deals = deals(self._job, random)

    def run(self) -> None:
        job, probe = self._job, self._probe(training=False)
        x = self._batch(padded=False)
        is_right, carried, parts = self._is_right(probe, "network", x, {})
        if job.mask != "none":
            x = self._batch(padded=True)
            is_right, carried, parts = self._is_right(probe, "padding" if is_right else "", x, {})
        first_is_right = is_right
        if job.model.is_stateful:
            # A last output forgets its first state over many steps, but not over one.
            one_step = np.ascontiguousarray(x[:, -1:] if job.mask == "left" else x[:, :1])
            for later in (self._batch(padded=True), one_step):
                is_right = is_right and self._is_right(probe, "carried-state", later, carried)[0]
        probe.results = []
        self._check_predictions(x, parts[-1], first_is_right)
        if job.model.dropout and not job.inference:
            self._check_dropout(x)

    def _batch(self, padded: bool) -> Array:
        job = self._job.with_model(batch_size=distinct_rows(self._job), lengths=())
        return random_batch(job if padded else replace(job, mask="none"), self._random)[0]

    def _probe(self, training: bool) -> Subject:
        builder, layers = self._builder, self._job.model.layers
        subject = Subject(self._trainer, builder, builder.network_test(training), builder.layers())
        built = [each for each, layer in zip(subject.names["layers"], layers) if layer.is_recurrent]
        return subject.prove(built, [layer.directions for layer in self._job.model.recurrent])

    def _is_right(
        self, probe: Subject, property: str, x: Array, carried: dict[int, list[Array]]
    ) -> tuple[bool, dict[int, list[Array]], list[Part]]:
        """With no states to carry, the network starts anew. With no property, nothing is run."""
        if not carried:
            probe.start(self._own)
        parts = outputs_of(self._job, self._weights, x, carried)
        if not property:
            return False, carried, parts
        probe.run({"x": x}, self._deals[0])
        return (
            all(probe.compare(property, *pair, "network ") for pair in enumerate(parts)),
            carried,
            parts,
        )

    def _check_predictions(self, x: Array, last: Part, should_be_right: bool) -> None:
        builder, part = self._builder, last._replace(name="a prediction")
        subject = Subject(
            self._trainer,
            builder,
            builder.prediction_test(),
            builder.layers() + builder.connected(),
        )
        subject.start(self._own)
        subject.run({"x": x}, self._deals[1])
        if should_be_right:
            subject.compare("network", 0, part, "network ")
        if not self._job.model.is_stateful:
            limit = TOLERANCES[self._job.precision]["output"] * max(
                _USUAL_SIZE, np.abs(part.right).max()
            )
            agree = f"abs(numpy(results[0]) - numpy(run(data)[0])).max() <= {limit:.3g}"
            subject.require("repeats", "two predictions for the same batch differ", agree)

    def _check_dropout(self, x: Array) -> None:
        probe, tolerance = self._probe(training=True), TOLERANCES[self._job.precision]["output"]
        probe.start(self._own)
        probe.run({"x": x}, self._deals[0])
        for index, layer in enumerate(self._job.model.layers):
            name, rate = f"layer {index + 1} ({layer.type})", layer.rate
            if layer.is_recurrent:
                require_in_range(probe, index, f"{name} in training", layer, 0.0)
            elif rate:
                given = probe.result(index - 1) if index else x[self._deals[0]]
                a, b = (
                    f"numpy(results[{index - 1}])" if index else 'data["x"]',
                    f"numpy(results[{index}])",
                )
                limit = tolerance * max(_USUAL_SIZE, np.abs(given).max() / (1 - rate))
                scales = f"abs({b} - ({b} != 0) * {a} / {1 - rate:g}).max() <= {limit:.3g}"
                probe.require("dropout-share", f"{name} scales wrongly", scales)
                count, dropped = np.count_nonzero(given), probe.result(index)[given != 0] == 0
                # Hoeffding's bound: a sound dropout strays this far less than once in 10**8 times.
                stray = f"({b}[{a} != 0] == 0).sum() - {rate:g} * ({a} != 0).sum()"
                share = f"abs({stray}) <= {(10 * count) ** 0.5:.4g}"
                probe.require(
                    "dropout-share",
                    f"{name} drops {dropped.sum() / max(count, 1):.0%}, not {rate:.0%}",
                    share,
                )
