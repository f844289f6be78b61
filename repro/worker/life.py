"""Cheap evidence that the device computed something, which a pass needs even without the check."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .job import Stop

if TYPE_CHECKING:
    from .job import Json

# Through this many units, relu or dropout lets some gradient pass on all but 1 in 65,536 steps.
_WIDE = 16


class Life:
    """Made before training, to be asked after it."""

    def __init__(self, model: Json, trainer: Any) -> None:
        self._model, self._trainer = model, trainer
        self._weights, self._loss_scale = trainer.weights(), trainer.loss_scale()

    def require(self) -> None:
        if self._trainer.loss_scale() < self._loss_scale and not any(self._moved()):
            return  # float16 rightly skips its first steps, and the device saw them overflow
        *recurrent, output = self._moved()
        if not (output or any(recurrent)):
            raise Stop("wrong-result", "training changed no weight")
        if not all(recurrent) and not _may_block_gradients(self._model):
            number = recurrent.index(False) + 1
            raise Stop("wrong-result", f"training changed no weight of recurrent layer {number}")

    def _moved(self) -> list[bool]:
        weights = self._trainer.weights()
        if not all(np.isfinite(weight).all() for weight in weights):
            raise Stop("wrong-result", "training left weights that are not finite")
        return [not np.array_equal(*pair) for pair in zip(self._weights, weights)]


def _may_block_gradients(model: Json) -> bool:
    hidden = model["layers"][:-1]
    gated = any(
        layer.get("rate") or layer.get("dropout") or layer.get("activation") == "relu"
        for layer in model["layers"]
    )
    last = model["layers"][-1]
    narrow = [layer for layer in hidden if layer.get("units", _WIDE) < _WIDE]
    return gated and bool(narrow or last["activation"] == "relu")
