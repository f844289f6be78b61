"""The device: its precision, its limits, and the proof that cuDNN ran on it."""

from __future__ import annotations

import functools
import os
from dataclasses import replace
from typing import Any, Sequence

import numpy as np
import torch

from ...job import Array, Job
from ...protocol import Proof, Stop
from ...training.data import Batches
from ...training.trainer import ProvedRun, Run, Trainer


def is_cudnn_node(node: Any) -> bool:
    return bool(node.name().startswith("CudnnRnnBackward"))


class CudnnTrace:
    """Counts cuDNN's nodes behind some tensors, and those that backward then runs."""

    def __init__(self, outputs: list[Any], calls: int, by_direction: bool = False) -> None:
        """With `by_direction`, a node that runs both directions counts as two calls."""
        self._on_gpu, self._calls = outputs[0].is_cuda, calls
        self._forward = self._backward = 0
        pending, seen = [output.grad_fn for output in outputs], set()
        while pending:
            node = pending.pop()
            if node is None or node in seen:
                continue
            seen.add(node)
            pending.extend(child for child, _ in node.next_functions)
            if is_cudnn_node(node):
                count = 2 if by_direction and node._saved_bidirectional else 1
                self._forward += count
                node.register_hook(functools.partial(self._count_backward, count))

    def _count_backward(self, count: int, *_: object) -> None:
        self._backward += count

    def proof(self) -> Proof:
        return Proof("gpu" if self._on_gpu else "cpu", self._calls, self._forward, self._backward)


class OnTorch(Trainer):
    """What a trainer has of torch, with Keras or without."""

    @classmethod
    def configure(cls, job: Job) -> None:
        if job.tier == "gpu" and not torch.cuda.is_available():
            build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPU-only"
            raise Stop("fallback", f"torch {torch.__version__} ({build} build) cannot see the GPU")
        if job.is_half and not hasattr(torch, "autocast"):
            raise Stop("not-run", f"torch {torch.__version__} has no {job.precision} training")
        if job.tier == "gpu" and job.precision == "bfloat16":
            _require_bfloat16(through_cudnn=job.cudnn and not job.autocast)
        projects = any(layer.projection for layer in job.model.layers)
        if projects and not hasattr(torch.nn.LSTM(1, 1), "proj_size"):
            raise Stop("not-run", f"torch {torch.__version__} has no LSTM with projections")
        if job.limits_memory:
            _limit_memory(job)
        if not job.law:  # whose scripts set all that they need
            cls.allow_tf32(job.precision != "float32")
        if job.deterministic:
            be_deterministic()
        torch.manual_seed(job.seed)

    @staticmethod
    def allow_tf32(allowed: bool) -> None:
        # Without cuDNN, recurrent layers multiply through cuBLAS.
        if hasattr(torch.backends.cuda, "matmul"):
            torch.backends.cuda.matmul.allow_tf32 = _cublas_would_use_tf32() and allowed
        cudnn = torch.backends.cudnn
        if hasattr(cudnn, "rnn") and hasattr(cudnn.rnn, "fp32_precision"):
            cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if allowed else "ieee"
        else:
            cudnn.allow_tf32 = allowed

    def proving(self, run: Run, layers: list[Any], directions: list[int]) -> ProvedRun:
        by_direction = not isinstance(layers[0], torch.nn.RNNBase)  # Keras may make two calls

        def proved(data: dict[str, Array]) -> Any:
            results = run(data)
            proof = CudnnTrace(
                results, sum(directions) if by_direction else len(layers), by_direction
            ).proof()
            # The gradients of the weights have come through every one of those nodes.
            return results, replace(proof, backward=proof.forward * ("gradient_0" in data))

        return proved

    def seed(self, seed: int) -> None:
        if self.job.model.dropout:
            torch.manual_seed(seed)

    def differences(self, answers: Sequence[list[Any]], weights: Sequence[Any], start: Any) -> Any:
        one, other = (torch.stack(each).float().flatten(1) for each in answers)
        norms = [each.norm() for each in (weights[0] - weights[1], weights[0] - start, start)]
        return torch.cat([(one - other).abs().max(1)[0], torch.stack([one.abs().max(), *norms])])

    def numbers(self, tensor: Any) -> list[float]:
        return list(tensor.tolist())

    def synchronize(self) -> None:
        if self.job.tier == "gpu":
            torch.cuda.synchronize()

    def device_bytes(self) -> int | None:
        return int(torch.cuda.memory_allocated()) if self.job.tier == "gpu" else None


def be_deterministic() -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.deterministic = True
    if hasattr(torch, "use_deterministic_algorithms"):
        torch.use_deterministic_algorithms(True)


def _require_bfloat16(through_cudnn: bool) -> None:
    """As `use_cudnn` in ATen's RNN.cpp decides. Under autocast, cuDNN is given float16."""
    is_old_card = torch.cuda.get_device_capability()[0] < 8
    if not through_cudnn:
        if is_old_card and not torch.cuda.is_bf16_supported():
            raise Stop("not-run", f"torch {torch.__version__} has no bfloat16 on this card")
        return
    lacks = {
        "compute capability 8": is_old_card,
        "torch 2.10": [int(part) for part in torch.__version__.split(".")[:2]] < [2, 10],
        "a build with cuDNN 9.13": torch.backends.cudnn.is_available()
        and torch._C._cudnn.getCompileVersion() < (9, 13),
    }
    needs = " and ".join(name for name, is_lacking in lacks.items() if is_lacking)
    if needs:
        raise Stop("not-run", f"torch gives bfloat16 to cuDNN only with {needs} or newer")


def _limit_memory(job: Job) -> None:
    if not hasattr(torch.cuda, "set_per_process_memory_fraction"):
        raise Stop("not-run", f"torch {torch.__version__} cannot limit GPU memory")
    card_bytes = torch.cuda.get_device_properties(0).total_memory
    limit = job.memory_limit(card_bytes)
    if limit:
        torch.cuda.set_per_process_memory_fraction(limit / card_bytes)


@functools.lru_cache(maxsize=None)
def _cublas_would_use_tf32() -> bool:
    """By default in torch 1.7 to 1.11, and later if this variable is set. In some releases the
    variable overrules the switch, so it has to go."""
    forced = os.environ.pop("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "") == "1"
    return forced or bool(torch.backends.cuda.matmul.allow_tf32)


def mark_of(answer: Any) -> Any:
    """What is kept of a step's answer. Whole sequences of a lap could take much memory."""
    return answer.detach() if answer.dim() == 2 else answer.detach().float().mean(1)


def joined(weights: list[Any]) -> Any:
    return torch.cat([weight.detach().flatten().float() for weight in weights])


def data_loader(batches: Batches, steps: Sequence[int]) -> Any:
    class Epoch(torch.utils.data.Dataset):  # type: ignore[misc]
        def __len__(self) -> int:
            return len(steps)

        def __getitem__(self, index: int) -> tuple[Array, Array]:
            return batches[steps[index]]

    return torch.utils.data.DataLoader(Epoch(), batch_size=None)


def to_numpy(tensor: Any) -> Array:
    return np.asarray(tensor.detach().cpu().float().numpy())
