"""The device, its precision and its limits."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ...protocol import Stop

if TYPE_CHECKING:
    from ...protocol import Job
    from ..interface import Array


def configure(job: Job) -> None:
    if job.tier == "gpu" and not torch.cuda.is_available():
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "CPU-only"
        raise Stop("fallback", f"torch {torch.__version__} ({build} build) cannot see the GPU")
    if job.precision.endswith("16") and not hasattr(torch, "autocast"):
        raise Stop("not-run", f"torch {torch.__version__} has no {job.precision} training")
    projects = any(layer.projection for layer in job.model.layers)
    if projects and not hasattr(torch.nn.LSTM(1, 1), "proj_size"):
        raise Stop("not-run", f"torch {torch.__version__} has no LSTM with projections")
    if job.memory_limit_gib or job.memory_fraction:
        _limit_memory(job)
    torch.backends.cudnn.enabled = job.cudnn
    allow_tf32(job.precision == "tf32")
    if job.deterministic:
        be_deterministic()
    torch.manual_seed(job.seed)


def be_deterministic() -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.deterministic = True
    if hasattr(torch, "use_deterministic_algorithms"):
        torch.use_deterministic_algorithms(True)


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


def allow_tf32(allowed: bool) -> None:
    # Without cuDNN, recurrent layers multiply through cuBLAS.
    if hasattr(torch.backends.cuda, "matmul"):
        torch.backends.cuda.matmul.allow_tf32 = _cublas_would_use_tf32() and allowed
    cudnn = torch.backends.cudnn
    if hasattr(cudnn, "rnn") and hasattr(cudnn.rnn, "fp32_precision"):
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if allowed else "ieee"
    else:
        cudnn.allow_tf32 = allowed


class Device:
    """The job's device, with its precision."""

    def __init__(self, job: Job) -> None:
        self.name = "cuda" if job.tier == "gpu" else "cpu"
        # Autocast always runs cuDNN's RNN in float16, so bfloat16 needs the weights cast.
        # On a CPU it needs hardware support, so float16 is cast there too.
        self.autocasts = job.precision == "float16" and self.name == "cuda"
        cast = job.precision.endswith("16") and not self.autocasts
        self.dtype = getattr(torch, job.precision if cast else "float32")

    def tensor(self, array: Array) -> Any:
        tensor = torch.from_numpy(array)
        if not tensor.is_floating_point():
            return tensor.to(self.name, non_blocking=True)
        return tensor.to(self.name, self.dtype, non_blocking=True)

    def scope(self) -> Any:
        return torch.autocast("cuda") if self.autocasts else contextlib.nullcontext()


def to_numpy(tensor: Any) -> Array:
    return np.asarray(tensor.detach().cpu().float().numpy())
