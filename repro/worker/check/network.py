"""Check the network that trained, with its masks, states and dropout in place.

Each call differs from one that was right in a single way, so a wrong answer names its property.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..job import Array
from ..tolerance import BOUNDS, Rounding
from ..training.data import random_batch
from ..training.trainer import Trainer
from .dropout import stray_limit
from .layers import require_in_range
from .network_reference import outputs_of
from .problems import USUAL_SIZE, deals, distinct_rows, seeded_weights
from .subject import Part, Subject, calibrated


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
        parts = self._parts([x])
        is_right = self._is_right(probe, "network", [x], parts)
        if job.mask != "none":
            x = self._batch(padded=True)
            parts = self._parts([x])
            is_right = is_right and self._is_right(probe, "padding", [x], parts)
        if job.model.is_stateful and is_right:
            # A last output forgets its first state over many steps, but not over one.
            one_step = np.ascontiguousarray(x[:, -1:] if job.mask == "left" else x[:, :1])
            batches = [x, self._batch(padded=True), one_step]
            self._is_right(probe, "carried-state", batches, self._parts(batches))
        probe.results = []
        self._check_predictions(x, parts[-1], is_right)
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

    def _parts(self, batches: list[Array]) -> list[Part]:
        """Each layer's output, for each of these batches in a row."""

        def work_out(rounded: Rounding) -> list[Part]:
            carried: dict[int, list[Array]] = {}
            parts = []
            for x in batches:
                outputs = outputs_of(self._job, self._weights, x, carried, rounded)
                for number, (layer, (y, kept, _)) in enumerate(zip(layers, outputs), 1):
                    name = f"the output of layer {number} ({layer.type})"
                    axes = ["row", *["time step"] * (y.ndim == 3), "unit"]
                    parts.append(Part(name, y, axes, kept=kept, least_scale=USUAL_SIZE))
            return parts

        layers = self._job.model.layers
        return calibrated(work_out)

    def _is_right(
        self, probe: Subject, property: str, batches: list[Array], parts: list[Part]
    ) -> bool:
        probe.start(self._own)
        remaining = iter(parts)
        for x in batches:
            probe.run({"x": x}, self._deals[0])
            for number in range(len(self._job.model.layers)):
                if not probe.compare(property, number, next(remaining), "network "):
                    return False
        return True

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
            limit = BOUNDS["output"][self._job.precision][1] * max(
                USUAL_SIZE, np.abs(part.right).max()
            )
            agree = f"abs(numpy(results[0]) - numpy(run(data)[0])).max() <= {limit:.3g}"
            subject.require("repeats", "two predictions for the same batch differ", agree)

    def _check_dropout(self, x: Array) -> None:
        probe, tolerance = self._probe(training=True), BOUNDS["output"][self._job.precision][1]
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
                limit = tolerance * max(USUAL_SIZE, np.abs(given).max() / (1 - rate))
                scales = f"abs({b} - ({b} != 0) * {a} / {1 - rate:g}).max() <= {limit:.3g}"
                probe.require("dropout-share", f"{name} scales wrongly", scales)
                count, dropped = np.count_nonzero(given), probe.result(index)[given != 0] == 0
                stray = f"({b}[{a} != 0] == 0).sum() - {rate:g} * ({a} != 0).sum()"
                share = f"abs({stray}) <= {stray_limit(int(count)):.4g}"
                probe.require(
                    "dropout-share",
                    f"{name} drops {dropped.sum() / max(count, 1):.0%}, not {rate:.0%}",
                    share,
                )
