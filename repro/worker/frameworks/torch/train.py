"""The training loop."""

from __future__ import annotations

from typing import Any, Iterable

import torch

from ...job import Array, Job
from .device import CudnnTrace, OnTorch, data_loader, to_numpy


class Trainer(OnTorch):
    LAZY_IMPORTS = ("torch._dynamo", "torch.profiler._cupti_monitor")

    @classmethod
    def configure(cls, job: Job) -> None:
        super().configure(job)
        torch.backends.cudnn.enabled = job.cudnn

    def run_epoch(self, steps: range) -> None:
        job, names, reporter = self.job, self.names, self.reporter
        # The sum stays on the device: it keeps any NaN, and adding to it waits for nothing.
        self._total, self._count = 0.0, 0
        for step, batch in zip(steps, self._fed(steps)):
            names["optimizer"].zero_grad()
            # The proof needs a graph. Having one changes nothing in the call to cuDNN.
            with torch.set_grad_enabled(step == 0 or not job.inference):
                loss = names["loss_of"](*batch)
            if step == 0:
                trace = CudnnTrace([loss], len(job.model.recurrent))
            if not job.inference:
                names["descend"](loss)
            self._total, self._count = self._total + loss.detach(), self._count + 1
            if step == 0:
                self.synchronize()
                reporter.proved(trace.proof(), loss.item())
            reporter.step(loss.item() if job.read_loss else None)
        names["layers"].eval()
        with torch.no_grad():
            for batch in self._fed(range(job.model.validation_steps)):
                reporter.validated(names["loss_of"](*batch).item())
        names["layers"].train(not job.inference)

    def _fed(self, steps: range) -> Iterable[Any]:
        if self.job.feed == "dataset":
            return (batch for batch in data_loader(self.batches, steps))
        return (self.batches[step] for step in steps)

    def mean_loss(self) -> float:
        return float(self._total) / self._count

    def weights(self) -> list[Array]:
        layers = self.names["layers"]
        chosen = [next(each.parameters()) for each in layers if isinstance(each, torch.nn.RNNBase)]
        chosen.append(list(layers.parameters())[-1])
        if self.job.model.optimizer == "sgd":  # its steps can be too small for the weights to show
            chosen = [w if w.grad is None else torch.where(w.grad != 0, w.grad, w) for w in chosen]
        return [to_numpy(weight).copy() for weight in chosen]

    def loss_scale(self) -> float:
        return float(self.names["scaler"].get_scale()) if "scaler" in self.names else 1.0
