"""Models in plain `torch.nn`."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .job import GATES, Stop, has_logits, layers_with_inputs, recurrent_layers
from .reference import Answer

if TYPE_CHECKING:
    from .check import Inputs
    from .data import Batches
    from .job import Array, Json, Weights
    from .reporter import Reporter

# torch imports these on first use, which a forked child would pay for every time.
LAZY_IMPORTS = ["torch._dynamo", "torch.profiler._cupti_monitor"]

_ACTIVATIONS = {
    "linear": nn.Identity,
    "relu": nn.ReLU,
    "sigmoid": nn.Sigmoid,
    "softmax": functools.partial(nn.Softmax, dim=-1),
}


def configure(job: Json) -> None:
    if job["tier"] == "gpu" and not torch.cuda.is_available():
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPU-only"
        raise Stop("fallback", f"torch {torch.__version__} ({build} build) cannot see the GPU")
    if job["precision"].endswith("16") and not hasattr(torch, "autocast"):
        raise Stop("not-run", f"torch {torch.__version__} has no {job['precision']} training")
    if job["memory_share"]:
        if not hasattr(torch.cuda, "set_per_process_memory_fraction"):
            raise Stop("not-run", f"torch {torch.__version__} cannot limit GPU memory")
        torch.cuda.set_per_process_memory_fraction(job["memory_share"])
    torch.backends.cudnn.enabled = job["cudnn"]
    allow_tf32(job["precision"] == "tf32")
    torch.manual_seed(job["seed"])


@functools.lru_cache(maxsize=None)
def _cublas_would_use_tf32() -> bool:
    """By default in torch 1.7 to 1.11, and later if this variable is set. In some releases the
    variable overrules the switch, so it has to go."""
    forced = os.environ.pop("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "") == "1"
    return forced or bool(torch.backends.cuda.matmul.allow_tf32)


def allow_tf32(allowed: bool) -> None:
    # Without cuDNN, recurrent layers multiply through cuBLAS.
    if hasattr(torch.backends.cuda, "matmul"):
        torch.backends.cuda.matmul.allow_tf32 = _cublas_would_use_tf32() and allowed
    cudnn = torch.backends.cudnn
    if hasattr(cudnn, "rnn") and hasattr(cudnn.rnn, "fp32_precision"):
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if allowed else "ieee"
    else:
        cudnn.allow_tf32 = allowed


class Network(nn.Module):  # type: ignore[misc]
    def __init__(self, model: Json) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_layer(*pair) for pair in layers_with_inputs(model))
        self.last_recurrent = max(i for i, m in enumerate(self.layers) if isinstance(m, nn.RNNBase))

    def forward(self, x: Any, lengths: Any = None) -> Any:
        for index, layer in enumerate(self.layers):
            if not isinstance(layer, nn.RNNBase):
                x = layer(x)
            elif index < self.last_recurrent:
                x, _ = _sequence(layer, x, lengths)
            else:
                # Each direction's final state: what Keras gives without return_sequences.
                _, state = layer(_packed(x, lengths))
                hidden = state[0] if isinstance(state, tuple) else state
                x = torch.cat([hidden[-2], hidden[-1]], 1) if layer.bidirectional else hidden[-1]
        return x


def _layer(layer: Json, width: int) -> Any:
    kind = layer["type"]
    if kind == "embedding":
        return nn.Embedding(layer["vocabulary"], layer["size"])
    if kind == "dropout":
        return nn.Dropout(layer["rate"])
    if kind == "dense":
        return nn.Sequential(nn.Linear(width, layer["units"]), _ACTIVATIONS[layer["activation"]]())
    options = {key: layer[key] for key in ("num_layers", "dropout", "bidirectional")}
    if kind == "rnn":
        options["nonlinearity"] = layer["activation"]
    return getattr(nn, kind.upper())(width, layer["units"], batch_first=True, **options)


def _packed(x: Any, lengths: Any) -> Any:
    if lengths is None:
        return x
    return pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)


def _sequence(layer: Any, x: Any, lengths: Any) -> Any:
    output, state = layer(_packed(x, lengths))
    if lengths is not None:
        output, _ = pad_packed_sequence(output, batch_first=True, total_length=x.shape[1])
    return output, state


def loss_function(model: Json) -> Any:
    if model["loss"] == "mse":
        return nn.MSELoss()
    if model["loss"] == "binary-crossentropy":
        return nn.BCEWithLogitsLoss() if has_logits(model) else nn.BCELoss()
    if has_logits(model):
        return lambda output, y: nn.functional.cross_entropy(output, y.argmax(1))
    return lambda output, y: nn.functional.nll_loss(output.clamp(min=1e-7).log(), y.argmax(1))


def optimizer(model: Json, parameters: Any) -> Any:
    """With Keras's constants, since the reports come from Keras."""
    if model["optimizer"] == "adam":
        return torch.optim.Adam(parameters, lr=model["learning_rate"], eps=1e-7)
    return torch.optim.RMSprop(parameters, lr=model["learning_rate"], alpha=0.9, eps=1e-7)


class _Placement:
    """The job's device and precision."""

    def __init__(self, job: Json) -> None:
        self.device = "cuda" if job["tier"] == "gpu" else "cpu"
        # Autocast always runs cuDNN's RNN in float16, so bfloat16 needs the weights cast.
        # On a CPU it needs hardware support, so float16 is cast there too.
        self.autocasts = job["precision"] == "float16" and self.device == "cuda"
        cast = job["precision"].endswith("16") and not self.autocasts
        self.dtype = getattr(torch, job["precision"] if cast else "float32")

    def __call__(self, array: Array) -> Any:
        tensor = torch.from_numpy(array)
        if not tensor.is_floating_point():
            return tensor.to(self.device, non_blocking=True)
        return tensor.to(self.device, self.dtype, non_blocking=True)

    def scope(self) -> Any:
        return torch.autocast("cuda") if self.autocasts else contextlib.nullcontext()


class CudnnTrace:
    """Counts cuDNN's nodes in an autograd graph, and those that backward then runs."""

    def __init__(self, output: Any, calls: int) -> None:
        self.proof: Json = {
            "device": "gpu" if output.is_cuda else "cpu",
            "calls": calls,
            "forward": 0,
            "backward": 0,
        }
        pending, seen = [output.grad_fn], set()
        while pending:
            node = pending.pop()
            if node is None or node in seen:
                continue
            seen.add(node)
            pending.extend(child for child, _ in node.next_functions)
            if node.name().startswith("CudnnRnnBackward"):
                self.proof["forward"] += 1
                node.register_hook(self._count_backward)

    def _count_backward(self, *_: object) -> None:
        self.proof["backward"] += 1


class Trainer:
    def __init__(self, job: Json, batches: Batches, reporter: Reporter) -> None:
        self._job, self._batches, self._reporter = job, batches, reporter
        self._place = place = _Placement(job)
        self.network = Network(job["model"]).to(place.device, place.dtype)
        self._loss_function = loss_function(job["model"])
        self.optimizer = optimizer(job["model"], self.network.parameters())
        if place.dtype == torch.float16:
            self.optimizer.param_groups[0]["eps"] = 1e-3  # 1e-7 rounds away in float16
        self._scaler = torch.cuda.amp.GradScaler() if place.autocasts else None

    def run_epoch(self, steps: range) -> None:
        # The sum stays on the device: it keeps any NaN, and adding to it waits for nothing.
        self._total, self._count = torch.zeros((), device=self._place.device), 0
        for step in steps:
            self.optimizer.zero_grad()
            loss = self._loss(step)
            if step == 0:
                trace = CudnnTrace(loss, len(recurrent_layers(self._job["model"])))
            self._descend(loss)
            self._total += loss.detach()
            self._count += 1
            if step == 0:
                self.synchronize()
                self._reporter.send(proof=trace.proof, first_loss=loss.item())
            self._reporter.step(loss.item() if self._job["read_loss"] else None)
        self._validate()

    def _loss(self, step: int) -> Any:
        x, y = self._batches[step]
        lengths = None
        if self._job["mask"] != "none":
            lengths = torch.from_numpy((np.atleast_3d(x) != 0).any(2).sum(1))
        with self._place.scope():
            output = self.network(self._place(x), lengths)
        return self._loss_function(output.float(), self._place(y).float())

    def _descend(self, loss: Any) -> None:
        if self._scaler is None:
            loss.backward()
            self.optimizer.step()
        else:
            self._scaler.scale(loss).backward()
            self._scaler.step(self.optimizer)
            self._scaler.update()

    def _validate(self) -> None:
        self.network.eval()
        with torch.no_grad():
            for step in range(self._job["model"]["validation_steps"]):
                self._reporter.require_possible(self._loss(step).item(), "validation loss")
                self._reporter.alive()
        self.network.train()

    def mean_loss(self) -> float:
        return float(self._total) / self._count

    def weights(self) -> list[Array]:
        """One matrix of each recurrent layer, and last the output's bias."""
        recurrent = [each for each in self.network.layers if isinstance(each, nn.RNNBase)]
        chosen = [*(layer.weight_ih_l0 for layer in recurrent), self.network.layers[-1][0].bias]
        return [_numpy(weight).copy() for weight in chosen]

    def loss_scale(self) -> float:
        return float(self._scaler.get_scale()) if self._scaler else 1.0

    def synchronize(self) -> None:
        if self._place.device == "cuda":
            torch.cuda.synchronize()

    def device_bytes(self) -> int | None:
        """Live tensors only: what the caching allocator holds besides is no leak."""
        return int(torch.cuda.memory_allocated()) if self._place.device == "cuda" else None


class Twin:
    """One recurrent layer with given weights, for the check."""

    def __init__(self, job: Json, layer: Json, weights: Weights) -> None:
        self._place, self._cell = _Placement(job), layer["type"]
        self._layer = _layer(layer, weights[0][0].shape[0])
        set_weights(self._layer, self._cell, weights)
        self._layer.to(self._place.device, self._place.dtype)

    def run(self, inputs: Inputs) -> Answer:
        """All outputs and states, the input gradient of the chosen rows, the weight gradients."""
        torch.manual_seed(0)  # the same dropout every time
        self._layer.zero_grad()
        x = self._place(inputs.x).requires_grad_()
        lengths = None if inputs.lengths is None else torch.from_numpy(inputs.lengths).long()
        with self._place.scope():
            output, state = _sequence(self._layer, x, lengths)
        states = torch.stack(state if isinstance(state, tuple) else [state], 2).transpose(0, 1)
        product: Any = sum(
            (result[inputs.rows].float() * torch.from_numpy(cotangent).to(result.device)).sum()
            for result, cotangent in [(output, inputs.d_output), (states, inputs.d_states)]
        )
        trace = CudnnTrace(product, 1)
        product.backward()
        self.proof = trace.proof
        dx = _numpy(x.grad[inputs.rows])
        return Answer(_numpy(output), _numpy(states), dx, gradients(self._layer, self._cell))


def set_weights(layer: Any, cell: str, weights: Weights) -> None:
    for parameters, (kernel, recurrent, bias) in zip(layer.all_weights, weights):
        biases = list(bias) if cell == "gru" else [bias, np.zeros_like(bias)]
        for parameter, value in zip(parameters, [kernel.T, recurrent.T, *biases]):
            parameter.data.copy_(torch.from_numpy(_swap_gates(cell, value)))


def gradients(layer: Any, cell: str) -> Weights:
    result = []
    for parameters in layer.all_weights:
        kernel, recurrent, *biases = (_swap_gates(cell, _numpy(p.grad)) for p in parameters)
        result.append([kernel.T, recurrent.T, np.stack(biases) if cell == "gru" else biases[0]])
    return result


def _swap_gates(cell: str, value: Array) -> Array:
    """Keras orders a GRU's gates z, r, h and torch r, z, h."""
    gates = np.split(value, GATES[cell])
    return np.concatenate([gates[1], gates[0], gates[2]] if cell == "gru" else gates)


def _numpy(tensor: Any) -> Array:
    return np.asarray(tensor.detach().cpu().float().numpy())
