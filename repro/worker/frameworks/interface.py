"""What a framework's backend.py must offer. For type checking only: Python 3.7 cannot import it."""

from __future__ import annotations

from typing import Any, Callable, Protocol

from numpy.typing import NDArray

from ..check.inputs import Inputs
from ..check.reference import Answer
from ..protocol import Job, Layer, Proof
from ..training.data import Batches
from ..training.reporter import Reporter

Array = NDArray[Any]
# One list for each fused layer and direction: kernel, recurrent kernel, bias, in Keras's layout.
# A GRU's bias has two rows. A projection comes fourth.
Weights = list[list[Array]]


class AnyTrainer(Protocol):
    def run_epoch(self, steps: range) -> None:
        """Train, or infer, and validate. The first step gives the reporter its proof."""

    def mean_loss(self) -> float:
        """Of this epoch so far."""

    def weights(self) -> list[Array]:
        """Copies of some weights of each recurrent layer, and then of the last layer."""

    def predict(self, x: Array) -> Array:
        """The model's answers, in inference."""

    def loss_scale(self) -> float:
        """It falls when float16 overflows, and is 1 where there is none."""

    def synchronize(self) -> None:
        """Wait for the device."""

    def device_bytes(self) -> int | None:
        """Live tensors only: what an allocator keeps besides is no leak."""


class AnySeededLayer(Protocol):
    """One recurrent layer with given weights."""

    def run(self, inputs: Inputs) -> tuple[Answer, Proof]:
        """Forward, and in training backward. Gradients by row are those of `inputs.rows` alone."""


class Backend(Protocol):
    LAZY_IMPORTS: list[str]  # imported on first use, which a forked child would pay for each time
    Trainer: Callable[[Job, Batches, Reporter], AnyTrainer]
    SeededLayer: Callable[[Job, Layer, Weights], AnySeededLayer]

    def configure(self, job: Job) -> None:
        """Set the device, precision and seed, or raise Stop."""

    def allow_tf32(self, allowed: bool) -> None: ...
