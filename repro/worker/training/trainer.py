"""What training and the check ask of a framework, and evidence that it computed."""

from __future__ import annotations

from typing import Any, Callable, Dict, List, NamedTuple, Sequence, Tuple, cast

import numpy as np

from ..frameworks import builder_of, load_part
from ..frameworks.builder import NEWEST, execute
from ..job import Array, Job, Model
from ..protocol import Alive, Proof
from .data import Batches
from .reporter import Reporter

Run = Callable[[Dict[str, Array]], List[Any]]
ProvedRun = Callable[[Dict[str, Array]], Tuple[List[Any], Proof]]
# Through this many units, relu or dropout lets some gradient pass on all but 1 in 65,536 steps.
_WIDE = 16


# float16 rightly skips steps that overflow. After this many, its loss scale would be under one.
_MOST_SKIPPED = 40


class State(NamedTuple):
    """All that decides the next step, on the device."""

    weights: Any  # as one vector
    whole: Any


class Trainer:
    KERAS: tuple[int, ...] = NEWEST  # the release that is loaded
    LAZY_IMPORTS: tuple[str, ...] = ()  # loaded on first use, which each forked child would pay for

    def __init__(self, job: Job, reporter: Reporter) -> None:
        self.job, self.reporter, self.batches = job, reporter, Batches(job)
        self.builder = builder = builder_of(job, self.KERAS)
        self.names = execute(builder.imports() + builder.whole(), {})
        self.before_step: Callable[[], None] = lambda: None
        self.after_step: Callable[[Any], None] = lambda answer: None

    @classmethod
    def configure(cls, job: Job) -> None:
        """Set the device, precision and seed, or raise Stop. This comes first."""
        raise NotImplementedError

    @staticmethod
    def allow_tf32(allowed: bool) -> None:
        raise NotImplementedError

    @property
    def repeats_dropout(self) -> bool:
        """Whether its dropout can be made to draw the same masks again."""
        raise NotImplementedError

    def run_epoch(self, batches: Sequence[int], counted: bool = True) -> None:
        """Train or infer, and if `counted` validate. The first step gives the proof."""
        raise NotImplementedError

    def stepped(self, answer: Any, loss: Callable[[], float], counted: bool) -> None:
        self.after_step(answer)
        if counted:
            self.reporter.step(loss() if self.job.read_loss else None)
        else:
            self.reporter.send(Alive())

    def save(self) -> State:
        """This, `restore`, `seed` and `differences` must not wait for the device."""
        raise NotImplementedError

    def restore(self, state: State) -> None:
        raise NotImplementedError

    def seed(self, seed: int) -> None:
        """For the random numbers that are no part of a state."""

    def differences(self, answers: Sequence[list[Any]], weights: Sequence[Any], start: Any) -> Any:
        """Of two runs, as one tensor: each step's largest difference, and the largest answer; then
        the norms of the weights' difference, of the first run's move, and of the weights."""
        raise NotImplementedError

    def numbers(self, tensor: Any) -> list[float]:
        raise NotImplementedError

    def proving(self, run: Run, layers: list[Any], directions: list[int]) -> ProvedRun:
        """A test's `run` over these recurrent layers, with the proof of where it ran."""
        raise NotImplementedError

    def mean_loss(self) -> float:
        """Of this epoch so far."""
        raise NotImplementedError

    def weights(self) -> list[Array]:
        """Copies of some weights of each recurrent layer, and then of the last layer."""
        raise NotImplementedError

    def loss_scale(self) -> float:
        """It falls when float16 overflows, and is 1 where there is none."""
        raise NotImplementedError

    def synchronize(self) -> None:
        raise NotImplementedError

    def device_bytes(self) -> int | None:
        """Live tensors only: what an allocator keeps besides is no leak."""
        raise NotImplementedError

    def predict(self, x: Array) -> Array:
        test = execute(self.builder.prediction_test(), self.names)
        answer: Array = test["numpy"](test["run"]({"x": x})[0])
        return answer


def trainer_of(framework: str) -> type[Trainer]:
    return cast("type[Trainer]", load_part(framework, "train").Trainer)


class Life:
    """Made before training, to be asked after it."""

    def __init__(self, trainer: Trainer) -> None:
        self._job, self._model, self._trainer = trainer.job, trainer.job.model, trainer
        self._weights, self._loss_scale = trainer.weights(), trainer.loss_scale()

    def require(self, batch: Array) -> None:
        if not self._job.inference:
            self._require_moved_weights()
        elif not self._job.check:  # which asks much more
            self._require_answers_that_differ(batch)

    def _require_answers_that_differ(self, batch: Array) -> None:
        other = (
            -batch if self._model.features else np.maximum(batch - 1, batch == 1).astype("int64")
        )
        if np.array_equal(batch, other) or _may_block_gradients(self._model):
            return
        if np.array_equal(self._trainer.predict(batch), self._trainer.predict(other)):
            self._trainer.reporter.broke("input-matters", "in inference")

    def _require_moved_weights(self) -> None:
        weights, broke = self._trainer.weights(), self._trainer.reporter.broke
        *recurrent, last = (not np.array_equal(*pair) for pair in zip(self._weights, weights))
        if not all(np.isfinite(weight).all() for weight in weights):
            broke("weights-finite", "after the last step")
        elif self._trainer.loss_scale() <= 1 < self._loss_scale:
            broke("weights-move", "at the end, when steps overflowed at any loss scale")
        elif not (any(recurrent) or last):
            overflowed = self._trainer.loss_scale() < self._loss_scale
            if not (overflowed and self._trainer.reporter.steps <= _MOST_SKIPPED):
                broke("weights-move", "in any layer")
        elif not all(recurrent) and not _may_block_gradients(self._model):
            broke("weights-move", f"in recurrent layer {recurrent.index(False) + 1}")


def _may_block_gradients(model: Model) -> bool:
    last = model.layers[-1]
    hidden = [pair for pair in model.with_inputs() if pair[0].is_recurrent or pair[0] is not last]
    gated = any(layer.rate or layer.dropout or layer.activation == "relu" for layer, _ in hidden)
    narrow = any(
        0 < layer.units < _WIDE or (layer.dropout > 0 and width < _WIDE) for layer, width in hidden
    )
    return (gated and narrow) or last.activation == "relu"
