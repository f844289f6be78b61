"""Which GPUs this run may use, and whether one still works."""

import os
import sys
from functools import cache
from pathlib import Path

import msgspec

from repro.isolation.supervisor import ask

NVML_CHILD = [sys.executable, "-P", str(Path(__file__).with_name("nvml_child.py"))]
LIST_PATIENCE = 30.0
PROBE_PATIENCE = 60.0
_LIBRARY_NOT_FOUND, DRIVER_MISMATCH = 12, 18


class Gpu(msgspec.Struct, frozen=True):
    index: int
    uuid: str = ""
    name: str | None = None
    memory_bytes: int | None = None
    bus: str | None = None
    capability: tuple[int, int] | None = None
    driver_model: int | None = None  # Windows only; 0 is WDDM


class Machine(msgspec.Struct, frozen=True):
    gpus: list[Gpu] = []
    driver: str | None = None
    cuda: int | None = None  # the newest CUDA that the driver runs: 12040 is 12.4
    error: str | None = None
    error_code: int | None = None

    @property
    def has_driver(self) -> bool:
        """A broken driver counts: it must fail a run, not move it to the CPU."""
        return self.error_code != _LIBRARY_NOT_FOUND

    @property
    def usable(self) -> list[Gpu]:
        return visible(self.gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))

    @property
    def why_no_gpu(self) -> str:
        if not self.has_driver:
            return "no usable GPU: no NVIDIA driver was found. Install one, or use -m cpu"
        if self.error:
            return f"no usable GPU: NVML says {self.error!r}. Check nvidia-smi and `repro doctor`"
        if any(gpu.uuid for gpu in self.gpus):
            return (
                f"no usable GPU: CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']!r} "
                "names none of this machine's whole GPUs. Unset it, or give an index or UUID"
            )
        return "no usable GPU: the driver lists none that answers. Check nvidia-smi"


@cache
def machine() -> Machine:
    progress, _ = ask([*NVML_CHILD, "list"], os.environ, LIST_PATIENCE)
    facts = progress.facts
    if "gpus" not in facts:
        facts.setdefault("error", "no answer")
    facts["gpus"] = [
        {key: value for key, value in gpu.items() if value is not None}
        for gpu in facts.get("gpus", [])
    ]
    return msgspec.convert(facts, Machine)


def visible(gpus: list[Gpu], variable: str | None) -> list[Gpu]:
    """Read CUDA_VISIBLE_DEVICES as CUDA does: an invalid entry ends the list."""
    chosen = gpus if variable is None else []
    for entry in map(str.strip, variable.split(",") if variable else []):
        by_prefix = entry.startswith("GPU-")
        matches = [
            gpu
            for gpu in gpus
            if (gpu.uuid.startswith(entry) if by_prefix else str(gpu.index) == entry)
        ]
        if len(matches) != 1 or matches[0] in chosen:
            break
        chosen.append(matches[0])
    return [gpu for gpu in chosen if gpu.uuid]


def probe(gpu: Gpu) -> str | None:
    """Why the GPU cannot be used, or None if it works."""
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": gpu.uuid}
    progress, ending = ask([*NVML_CHILD, "probe", gpu.uuid], env, PROBE_PATIENCE)
    if problem := progress.facts.get("lost") or progress.facts.get("error"):
        return f"it failed its health probe: {problem}"
    if not progress.facts.get("healthy"):
        return f"its health probe {'hung' if ending.timeout else 'crashed'}"
    return None
