"""What an exported script has in place of a supervisor."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .protocol import Stop
from .training.reporter import Reporter

if TYPE_CHECKING:
    from .protocol import Job, Proof


class PrintingReporter(Reporter):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def proved(self, proof: Proof, first_loss: float) -> None:
        print("step 1 loss", first_loss, flush=True)
        doubt = proof.doubt(self._job)
        if doubt:
            raise Stop("fallback", doubt)

    def stepped(self, loss: float | None) -> None:
        if self.steps > 1:
            print("step", self.steps, *([] if loss is None else ["loss", loss]), flush=True)

    def trained(self, last_loss: float) -> None:
        print("mean loss of the last epoch", last_loss, flush=True)
