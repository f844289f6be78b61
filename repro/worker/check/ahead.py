"""Work out the reference's answers in a process of their own, with no framework and no card."""

from __future__ import annotations

import json
import os
import pickle
from typing import TYPE_CHECKING

from ..protocol import Order
from .inputs import problems

if TYPE_CHECKING:
    from .reference import Answer


def main(encoded_order: str) -> None:
    order = Order.from_builtins(json.loads(encoded_order))
    answers = [inputs.expected(layer, weights) for layer, weights, inputs in problems(order.job)]
    with open(f"{order.answers}.draft", "wb") as file:
        pickle.dump(answers, file, pickle.HIGHEST_PROTOCOL)
    os.replace(file.name, str(order.answers))


def known_answers(order: Order) -> list[Answer]:
    """The file is in a private folder, and this same interpreter wrote it."""
    if not (order.answers and os.path.exists(order.answers)):
        return []
    with open(order.answers, "rb") as file:
        return list(pickle.load(file))
