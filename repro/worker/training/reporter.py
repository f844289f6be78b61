"""What training tells the outside. Subclasses say where it goes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Callable

from ..protocol import Stop

if TYPE_CHECKING:
    from ..protocol import Phase, Proof


class OutOfTime(Exception):
    """A reporter raises this to end training early, with what it has done so far."""


class Reporter:
    def __init__(self) -> None:
        self.steps = 0
        self.phase: Phase = "startup"
        self.device_bytes: Callable[[], int | None] = lambda: None

    def step(self, loss: float | None) -> None:
        """`loss` is None where the case does not wait for it."""
        self.steps += 1
        try:
            self.stepped(loss)
        finally:
            if loss is not None:
                self.require_possible(loss)

    def require_possible(self, loss: float, name: str = "loss") -> None:
        """No loss in use can be negative, beyond rounding."""
        if not -1e-3 < loss < math.inf:
            raise Stop("wrong-result", f"the {name} is {loss} at step {self.steps:,}")

    def enter(self, phase: Phase) -> None:
        self.phase = phase

    def proved(self, proof: Proof, first_loss: float) -> None:
        """The first step has run."""

    def stepped(self, loss: float | None) -> None:
        """`steps` has risen."""

    def validated(self, loss: float) -> None:
        self.require_possible(loss, "validation loss")

    def trained(self, last_loss: float) -> None:
        """The device has finished the last step."""
