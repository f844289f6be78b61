"""The training loop."""

from __future__ import annotations

from typing import Any, Iterable, Sequence

import torch

from ...job import Array, Job
from ...training.trainer import State
from .device import CudnnTrace, OnTorch, data_loader, joined, mark_of, to_numpy


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copied(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return tuple(map(_copied, value))
    return value.detach().clone() if torch.is_tensor(value) else value


class Trainer(OnTorch):
    LAZY_IMPORTS = ("torch._dynamo", "torch.profiler._cupti_monitor")

    @classmethod
    def configure(cls, job: Job) -> None:
        super().configure(job)
        torch.backends.cudnn.enabled = job.cudnn

    def run_epoch(self, batches: Sequence[int], counted: bool = True) -> None:
        job, names, reporter = self.job, self.names, self.reporter
        if counted:  # the sum stays on the device: it keeps any NaN, and adding waits for nothing
            self._total, self._count = 0.0, 0
        for x, y in self._fed(batches):
            self.before_step()
            names["optimizer"].zero_grad()
            # The proof needs a graph. Having one changes nothing in the call to cuDNN.
            with torch.set_grad_enabled(not (reporter.proof and job.inference)):
                answer = names["forward"](x)
                loss = names["loss_of"](answer, x, y)
            trace = None if reporter.proof else CudnnTrace([loss], len(job.model.recurrent))
            if not job.inference:
                names["descend"](loss)
            self._total, self._count = self._total + loss.detach(), self._count + 1
            if trace:
                self.synchronize()
                reporter.proved(trace.proof(), loss.item())
            self.stepped(mark_of(answer), loss.item, counted)
        names["layers"].eval()
        with torch.no_grad():
            for x, y in self._fed(range(job.model.validation_steps * counted)):
                reporter.validated(names["loss_of"](names["forward"](x), x, y).item())
        names["layers"].train(not job.inference)

    def _fed(self, batches: Sequence[int]) -> Iterable[Any]:
        if self.job.feed == "dataset":
            return (batch for batch in data_loader(self.batches, batches))
        return (self.batches[number] for number in batches)

    @property
    def repeats_dropout(self) -> bool:
        """A seed resets cuDNN's own dropout only from torch 2.0 on."""
        fused = any(layer.dropout and layer.num_layers > 1 for layer in self.job.model.layers)
        return not (fused and self.job.tier == "gpu" and torch.__version__.startswith("1."))

    def save(self) -> State:
        names, weights = self.names, list(self.names["layers"].parameters())
        scaler = names["scaler"].state_dict() if "scaler" in names else None
        rest = _copied([weights, names["optimizer"].state, names["states"]])
        return State(joined(weights), (*rest, scaler, torch.get_rng_state()))

    def restore(self, state: State) -> None:
        weights, moments, states, scaler, random = state.whole
        for weight, saved in zip(self.names["layers"].parameters(), weights):
            weight.data.copy_(saved)
        for own, saved in (self.names["optimizer"].state, moments), (self.names["states"], states):
            own.clear()
            own.update(_copied(saved))
        if scaler:
            self.names["scaler"].load_state_dict(scaler)
        torch.set_rng_state(random)

    def mean_loss(self) -> float:
        return float(self._total) / self._count

    def weights(self) -> list[Array]:
        layers = self.names["layers"]
        chosen = [next(each.parameters()) for each in layers if isinstance(each, torch.nn.RNNBase)]
        chosen.append(list(layers.parameters())[-1])
        if self.job.model.optimizer == "sgd":  # its steps can be too small for the weights to show
            is_taken = [w.grad is not None and torch.isfinite(w.grad).all() for w in chosen]
            chosen = [w.where(w.grad == 0, w.grad) if on else w for w, on in zip(chosen, is_taken)]
        return [to_numpy(weight).copy() for weight in chosen]

    def loss_scale(self) -> float:
        return float(self.names["scaler"].get_scale()) if "scaler" in self.names else 1.0
