"""The job as the worker gets it, and the ways in which it can end early."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
    Json = dict[str, Any]
    # One list for each fused layer and direction: kernel, recurrent kernel, bias, in Keras's
    # layout. A GRU's bias has two rows.
    Weights = list[list[Array]]

GATES = {"lstm": 4, "gru": 3, "rnn": 1}


class Stop(Exception):
    """End the attempt, and tell the supervisor why."""

    def __init__(self, outcome: str, reason: str) -> None:
        self.outcome, self.reason = outcome, reason


def directions(layer: Json) -> int:
    return 2 if layer["bidirectional"] else 1


def layers_with_inputs(model: Json) -> list[tuple[Json, int]]:
    """Each layer with the width of its input."""
    width, result = model["features"] or 0, []
    for layer in model["layers"]:
        result.append((layer, width))
        if layer["type"] in GATES:
            width = layer["units"] * directions(layer)
        elif layer["type"] != "dropout":
            width = layer["size" if layer["type"] == "embedding" else "units"]
    return result


def recurrent_layers(model: Json) -> list[Json]:
    return [layer for layer in model["layers"] if layer["type"] in GATES]


def has_logits(model: Json) -> bool:
    return bool(model["layers"][-1]["activation"] == "linear")
