"""Check each recurrent layer by itself, at the case's full shape."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from ..frameworks import builder_of
from ..job import Array, Layer, Precision
from ..tolerance import BOUNDS, Rounding
from ..training.data import random_mask
from ..training.trainer import Trainer
from .dropout import check_gradients, check_share
from .problems import USUAL_SIZE, deals, distinct_rows, seeded_weights, some_lengths
from .reference import Answer, recurrent
from .subject import Part, Subject, calibrated

# Below either, a sound dropout may change nothing that shows.
_LEAST_RATE, _FEWEST_UNITS = 0.05, 4
_SEQUENCES = ("row", "time step", "unit")


def check_layers(trainer: Trainer) -> None:
    random = np.random.RandomState(trainer.job.seed)
    pairs = [pair for pair in trainer.job.model.with_inputs() if pair[0].is_recurrent]
    for number, (layer, width) in enumerate(pairs, 1):
        _LayerCheck(trainer, layer, width, f"recurrent layer {number}", random).run()


def require_in_range(subject: Subject, number: int, name: str, layer: Layer, start: float) -> None:
    """tanh bounds a cell's output, though a GRU may keep the larger state that it started from."""
    bounded = layer.activation == "tanh" and not layer.projection
    limit = max(1.0, start * (layer.type == "gru")) if bounded else 1e38
    cannot = f"cannot pass {limit:.2g}" if bounded else "is finite"
    largest = np.abs(subject.result(number)).max()
    where = f"{name} gives {largest:.2g}, and the output of this {layer.type.upper()} {cannot}"
    # A little more, for rounding in bfloat16.
    subject.require("range", where, f"abs(numpy(results[{number}])).max() <= {1.02 * limit:.3g}")


class _LayerCheck:
    def __init__(
        self, trainer: Trainer, layer: Layer, width: int, name: str, random: np.random.RandomState
    ) -> None:
        self._trainer, self._job, self._builder = trainer, trainer.job, trainer.builder
        self._layer, self._width, self._name, self._random = layer, width, name, random
        self._weights, self._deals = seeded_weights(layer, width, random), deals(self._job, random)

    def run(self) -> None:
        job, layer = self._job, self._layer
        problems = [self._problem(each) for each in some_lengths(job, self._random)]
        data, parts = problems[-1]
        if not self._has_documented_shapes(data["x"], parts):
            return
        # TF32's wide tolerance could hide a fault, so it is checked with TF32 off as well.
        precisions: list[Precision] = (
            ["float32", "tf32"] if job.precision == "tf32" else [job.precision]
        )
        for precision in precisions:
            self._trainer.allow_tf32(precision != "float32")
            subject = self._subject(data, precision)
            for (data, parts), repeat in itertools.product(problems, range(job.check_repeats)):
                subject.start(self._builder.own_weights(layer, self._weights))
                subject.run(data, self._deals[repeat % 2])
                for number, part in enumerate(parts):
                    subject.compare(part.kind, number, part)
        plain = subject.result(0)[:16].copy() if layer.rates else np.empty(0)
        subject.results = []
        for option, rate in layer.rates.items():
            self._check_dropout(option, rate, data, parts, plain)

    def _problem(self, length: int) -> tuple[dict[str, Array], list[Part]]:
        """Distinct rows, with a cotangent for every output and state, and all that they give."""
        job, layer, own_states = self._job, self._layer, self._builder.own_states
        rows, groups = distinct_rows(job), layer.num_layers * layer.directions

        def normal(*shape: int) -> Array:
            return self._random.standard_normal((rows, *shape)).astype("float32")

        data, mask = {"x": normal(length, self._width)}, np.ones((rows, length), bool)
        if job.mask != "none":
            data["mask"] = mask = random_mask(job, self._random, rows, length)
        has_state = layer.initial_state or layer.stateful
        initial = [normal(groups, width) * has_state / 2 for width in layer.state_widths]
        if has_state:
            data.update({f"state_{n}": each for n, each in enumerate(own_states(initial))})
        kept = mask[:, ::-1] if layer.go_backwards else mask
        d_output = normal(length, layer.width) * kept[..., None]
        d_states = [normal(groups, width) for width in layer.state_widths]
        if not job.inference:
            data.update(
                {f"gradient_{n}": d for n, d in enumerate([d_output, *own_states(d_states)])}
            )
        name = self._name + f" at length {length:,}" * bool(job.model.lengths)

        def work_out(rounded: Rounding) -> list[Part]:
            answer = recurrent(layer, self._weights, data["x"], mask, initial, rounded)
            outputs = [Part("the output", answer.output, _SEQUENCES, kept=kept)]
            outputs += self._state_parts("the final {} state", answer.states)
            parts = [part._replace(least_scale=USUAL_SIZE) for part in outputs]
            if not job.inference:
                parts += self._gradient_parts(answer, d_output, d_states, has_state)
            return [part._replace(name=f"{part.name} of {name}") for part in parts]

        return data, calibrated(work_out)

    def _gradient_parts(
        self, answer: Answer, d_output: Array, d_states: list[Array], has_state: bool
    ) -> list[Part]:
        # The weights' gradients sum over the batch, so a row counts as often as it is dealt.
        counts = np.bincount(self._deals[0])[:, None, None]
        dx, d_initial, d_all = answer.backward(d_output * counts, [d * counts for d in d_states])
        parts = [Part("the input gradient", dx / counts, _SEQUENCES)]
        if has_state:
            by_row = [each / counts for each in d_initial]
            parts += self._state_parts("the gradient of the initial {} state", by_row)
        for number, each in enumerate(self._builder.own_weights(self._layer, d_all, gradient=True)):
            parts.append(Part(f"the gradient of weight {number}", each))
        # The cotangents are of order one, so a gradient is much smaller only by chance.
        kinks, least = self._layer.activation == "relu", USUAL_SIZE / max(1, self._width) ** 0.5
        return [p._replace(kind="gradient", least_scale=least, has_kinks=kinks) for p in parts]

    def _state_parts(self, noun: str, states: list[Array]) -> list[Part]:
        nouns, parts = [noun.format(each) for each in ("hidden", "cell")[: len(states)]], []
        for number, state in enumerate(self._builder.own_states(states)):
            axes = ("row", *["layer and direction"] * (state.ndim == 3), "unit")
            parts.append(Part(nouns[number % len(nouns)], state, axes))
        return parts

    def _subject(self, data: dict[str, Array], precision: Precision, **rates: float) -> Subject:
        layer = replace(self._layer.without_dropout(), stateful=False, **rates)  # type: ignore[arg-type]
        builder = builder_of(replace(self._job, precision=precision), self._builder.keras)
        subject = Subject(self._trainer, builder, builder.layer_test(layer, self._width, data))
        subject.start(builder.own_weights(layer, self._weights))
        return subject.prove([subject.names["layer"]], [layer.directions])

    def _has_documented_shapes(self, x: Array, parts: list[Part]) -> bool:
        """On a tiny input, and forward only, since wrong shapes would end a backward pass."""
        layer = replace(self._layer.without_dropout(), stateful=False)
        subject = Subject(
            self._trainer, self._builder, self._builder.layer_test(layer, self._width, ["x"])
        )
        subject.start(self._builder.own_weights(layer, self._weights))
        subject.run({"x": x[:1, :3]}, np.zeros(2, int))
        states = [(2, *part.right.shape[1:]) for part in parts[1:] if part.kind == "output"]
        documented = [(2, min(3, x.shape[1]), layer.width), *states]
        given = ", ".join(str(tuple(each.shape)) for each in subject.results)
        where = f"{self._name} gives {given} in place of {', '.join(map(str, documented))}"
        return subject.require(
            "shapes", where, f"[tuple(each.shape) for each in results] == {documented}"
        )

    def _check_dropout(
        self, option: str, rate: float, data: dict[str, Array], parts: list[Part], plain: Array
    ) -> None:
        job, layer, name = self._job, self._layer, f"{self._name} with {option} = {rate:g}"
        subject, deal = (
            self._subject(data, job.precision, **{option: rate}),
            self._deals[(job.check_repeats - 1) % 2],
        )
        subject.run(data, deal)
        start = max((np.abs(data[key]).max() for key in data if key.startswith("state")), default=0)
        require_in_range(subject, 0, name, layer, float(start))
        if job.inference:
            subject.compare(
                "dropout-in-inference", 0, parts[0]._replace(name=f"the output of {name}")
            )
            return
        fewest = _FEWEST_UNITS * (4 if layer.activation == "relu" else 1)
        if rate >= _LEAST_RATE and layer.units >= fewest and job.model.seq_length > 1:
            least = BOUNDS["output"]["float32"][0] * np.abs(plain).max()
            differs = f'abs(numpy(results[0])[:16] - file["plain"]).max() > {least:.3g}'
            subject.require(
                "dropout-effect",
                f"{name} gives the same output as without it",
                differs,
                plain=plain,
            )
        check_gradients(self._trainer, subject, layer, data, name)
        if self._trainer.repeats_dropout:
            first = [
                part._replace(right=subject.result(n).copy(), axes=(), kept=None, rounded=None)
                for n, part in enumerate(parts)
            ]
            for _ in range(1, job.check_repeats):
                subject.run(data, deal)
                for number, part in enumerate(first):
                    if not part.has_kinks:
                        subject.compare("repeats", number, part, "repeated ")
        check_share(self._trainer, layer, option, name)
