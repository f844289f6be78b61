"""How far a sound result may be off.

Between a floor and a ceiling, a tolerance follows from what was measured: the error that rounding
causes in the reference, or the difference between reruns on this card.
"""

from __future__ import annotations

import numpy as np

from .job import Array

# The largest relative error of one rounding.
ROUNDING = {"float32": 2.0**-24, "tf32": 2.0**-11, "float16": 2.0**-11, "bfloat16": 2.0**-8}
# Against the reference, as a share of the tensor's largest entry or of its root mean square.
BOUNDS = {
    "output": {
        "float32": (1e-4, 1e-3),
        "tf32": (2e-3, 1e-2),
        "float16": (2e-3, 2e-2),
        "bfloat16": (1.6e-2, 8e-2),
    },
    "gradient": {
        "float32": (2e-4, 1e-2),
        "tf32": (4e-3, 2e-2),
        "float16": (4e-3, 5e-2),
        "bfloat16": (3e-2, 2e-1),
    },
    # Between two runs of a lap: as a share of its largest answer, and of how far its weights moved.
    "answers": {
        "float32": (1e-5, 5e-2),
        "tf32": (1e-3, 5e-2),
        "float16": (4e-3, 1e-1),
        "bfloat16": (3e-2, 2e-1),
    },
    "weights": {
        "float32": (1e-4, 0.25),
        "tf32": (1e-4, 0.25),
        "float16": (2e-2, 0.5),
        "bfloat16": (5e-2, 0.5),
    },
}
_SMALLEST_HALF = 2.0**-24


class Rounding:
    """Gives values the errors of a precision, at random, so that each draw is another sample."""

    def __init__(self, precision: str | None = None, draw: int = 0) -> None:
        self.size = ROUNDING[precision] if precision else 0.0
        self._underflows, self._random = precision == "float16", np.random.RandomState(draw)

    def __call__(self, values: Array, times: int = 1) -> Array:
        """`times` is how often they were rounded on the way."""
        if not self.size:
            return values
        step = self.size * np.abs(values) + _SMALLEST_HALF * self._underflows * (values != 0)
        return np.asarray(values + times**0.5 * step * self._random.uniform(-1, 1, values.shape))

    def relu_slope(self, x: Array) -> Array:
        """Where rounding could put a value on either side of the kink, it is neither 0 nor 1."""
        return np.where((np.abs(x) < 8 * self.size) & (x != 0), 0.5, x > 0)
