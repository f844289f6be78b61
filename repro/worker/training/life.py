"""Cheap evidence that the device computed something, which a pass needs even without the check."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..protocol import Stop

if TYPE_CHECKING:
    from ..frameworks.interface import AnyTrainer
    from ..protocol import Model

# Through this many units, relu or dropout lets some gradient pass on all but 1 in 65,536 steps.
_WIDE = 16


class Life:
    """Made before training, to be asked after it."""

    def __init__(self, model: Model, trainer: AnyTrainer) -> None:
        self._model, self._trainer = model, trainer
        self._weights, self._loss_scale = trainer.weights(), trainer.loss_scale()

    def require(self) -> None:
        moved = self._moved()
        recurrent = moved[:-1]
        if not any(moved) and self._trainer.loss_scale() < self._loss_scale:
            return  # float16 rightly skips its first steps, and the device saw them overflow
        if not any(moved):
            raise Stop("wrong-result", "training changed no weight")
        if not all(recurrent) and not _may_block_gradients(self._model):
            number = recurrent.index(False) + 1
            raise Stop("wrong-result", f"training changed no weight of recurrent layer {number}")

    def _moved(self) -> list[bool]:
        weights = self._trainer.weights()
        if not all(np.isfinite(weight).all() for weight in weights):
            raise Stop("wrong-result", "training left weights that are not finite")
        return [not np.array_equal(*pair) for pair in zip(self._weights, weights)]


def _may_block_gradients(model: Model) -> bool:
    *hidden, last = model.layers
    gated = any(layer.rate or layer.dropout or layer.activation == "relu" for layer in hidden)
    narrow = any(0 < layer.units < _WIDE for layer in hidden)
    return (gated and narrow) or last.activation == "relu"
