"""Which GPUs this run may use, and whether one still works."""

import os
import sys
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from repro.gpu.xids import bus_address
from repro.isolation.supervisor import ask

NVML_CHILD = [sys.executable, "-P", str(Path(__file__).with_name("nvml_child.py"))]
LIST_PATIENCE = 60.0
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
    forbidden: bool = False  # this user may not use it, as under Slurm's cgroups
    cuda_index: int | None = None  # CUDA counts from the fastest card, NVML by bus


class _CudaCard(msgspec.Struct, frozen=True):
    bus: str
    memory_bytes: int


class Health(msgspec.Struct, frozen=True):
    fault: str | None = None  # why it cannot be used
    busy: str | None = None  # it is sound, but others hold it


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
                "names none of this machine's whole GPUs. Unset it, or give a UUID"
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
    found = msgspec.convert(facts, Machine)
    return replace(found, gpus=_completed_by_cuda(found.gpus))


def _completed_by_cuda(gpus: list[Gpu]) -> list[Gpu]:
    """Add what NVML cannot say: CUDA's numbering, and the size of unified memory (GB10)."""
    answering = [gpu for gpu in gpus if gpu.uuid]
    entries = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    numbered = any(entry.strip().isdecimal() for entry in entries)
    if not (numbered and len(answering) > 1) and all(gpu.memory_bytes for gpu in answering):
        cards = []
    else:
        env = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
        progress, _ = ask([*NVML_CHILD, "cuda"], env, LIST_PATIENCE)
        cards = msgspec.convert(progress.facts.get("cards", []), list[_CudaCard])
    by_bus = {bus_address(card.bus): (index, card) for index, card in enumerate(cards)}
    # Cards of one model are equally fast, and so in NVML's order.
    alike = len({gpu.name for gpu in answering}) == 1
    in_bus_order = alike or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    allowed = [gpu for gpu in gpus if not gpu.forbidden]

    def completed(gpu: Gpu) -> Gpu:
        if gpu.bus and (known := by_bus.get(bus_address(gpu.bus))):
            index, card = known
            return replace(
                gpu, cuda_index=index, memory_bytes=gpu.memory_bytes or card.memory_bytes
            )
        if in_bus_order and not cards and gpu in allowed:
            return replace(gpu, cuda_index=allowed.index(gpu))
        return gpu

    return list(map(completed, gpus))


def visible(gpus: list[Gpu], variable: str | None) -> list[Gpu]:
    """Read CUDA_VISIBLE_DEVICES as CUDA does: an invalid entry ends the list."""
    chosen = gpus if variable is None else []
    for entry in map(str.strip, variable.split(",") if variable else []):
        by_prefix = entry.startswith("GPU-")
        matches = [
            gpu
            for gpu in gpus
            if (gpu.uuid.startswith(entry) if by_prefix else str(gpu.cuda_index) == entry)
        ]
        if len(matches) != 1 or matches[0] in chosen:
            break
        chosen.append(matches[0])
    return [gpu for gpu in chosen if gpu.uuid]


def probe(gpu: Gpu) -> Health:
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": gpu.uuid}
    progress, ending = ask([*NVML_CHILD, "probe", gpu.uuid], env, PROBE_PATIENCE)
    if problem := progress.facts.get("lost") or progress.facts.get("error"):
        return Health(fault=f"it failed its health probe: {problem}")
    if not progress.facts.get("healthy"):
        return Health(fault=f"its health probe {'hung' if ending.timeout else 'crashed'}")
    return Health(busy=progress.facts.get("busy"))
