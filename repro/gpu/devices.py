"""Which GPUs this run may use, whether one still works, and leases on them."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec.structs import asdict, replace

from repro.common.errors import StorageError
from repro.gpu.child import COMMAND
from repro.gpu.messages import CudaCards, Gpu, Health, Listing, Memory
from repro.gpu.xids import bus_address
from repro.isolation.supervisor import ask

LIST_PATIENCE = 60.0
PROBE_PATIENCE = 60.0
_LIBRARY_NOT_FOUND, DRIVER_MISMATCH = 12, 18


class Machine(Listing, frozen=True):
    @property
    def has_driver(self) -> bool:
        """A broken driver counts: it must fail a run, not move it to the CPU."""
        return self.error_code != _LIBRARY_NOT_FOUND

    @property
    def usable(self) -> list[Gpu]:
        """As a program numbers them. CUDA puts the fastest first, which the newest mostly is."""
        variable, gpus = os.environ.get("CUDA_VISIBLE_DEVICES"), self.gpus
        if variable is None and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
            gpus = sorted(gpus, key=lambda gpu: gpu.capability or (), reverse=True)
        return visible(gpus, variable)

    @property
    def why_no_gpu(self) -> str:
        if not self.has_driver:
            return "no usable GPU: no NVIDIA driver was found. Install one, or use -m cpu"
        if self.error:
            return f"no usable GPU: NVML says {self.error!r}. Check nvidia-smi and `repro doctor`"
        if any(gpu.uuid for gpu in self.gpus):
            return (
                f"no usable GPU: CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']!r} "
                "names none of this machine's GPUs. Unset it, or give a UUID"
            )
        return (
            "no usable GPU: the driver lists none that answers, or MIG has none. Check nvidia-smi"
        )


@cache
def machine() -> Machine:
    reply = ask(Listing, [*COMMAND, "list"], os.environ, LIST_PATIENCE)
    found = reply.answer or Listing(error="no answer")
    return replace(Machine(**asdict(found)), gpus=_completed_by_cuda(found.gpus))


def ask_cuda() -> CudaCards:
    env = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
    return ask(CudaCards, [*COMMAND, "cuda"], env, LIST_PATIENCE).answer or CudaCards()


def _completed_by_cuda(gpus: list[Gpu]) -> list[Gpu]:
    """Add what NVML cannot say: CUDA's numbering, and the size of unified memory (GB10)."""
    answering = [gpu for gpu in gpus if gpu.uuid]
    entries = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    numbered = any(entry.strip().isdecimal() for entry in entries)
    cards = []
    if (numbered and len(answering) > 1) or not all(gpu.memory_bytes for gpu in answering):
        cards = ask_cuda().cards
    by_bus = {bus_address(bus): (index, size) for index, (bus, size) in enumerate(cards)}
    # Cards of one model are equally fast, and so in NVML's order.
    alike = len({gpu.name for gpu in answering}) == 1
    in_bus_order = alike or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    allowed = [gpu for gpu in gpus if not gpu.forbidden]

    def completed(gpu: Gpu) -> Gpu:
        if gpu.bus and (known := by_bus.get(bus_address(gpu.bus))):
            index, size = known
            return replace(gpu, cuda_index=index, memory_bytes=gpu.memory_bytes or size)
        if in_bus_order and not cards and gpu in allowed:
            return replace(gpu, cuda_index=allowed.index(gpu))
        return gpu

    return list(map(completed, gpus))


def visible(gpus: list[Gpu], variable: str | None) -> list[Gpu]:
    """Read CUDA_VISIBLE_DEVICES as CUDA does: an invalid entry ends the list."""
    chosen = gpus if variable is None else []
    for entry in map(str.strip, variable.split(",") if variable else []):
        by_prefix = entry.startswith(("GPU-", "MIG-"))
        matches = [
            gpu
            for gpu in gpus
            if (gpu.uuid.startswith(entry) if by_prefix else str(gpu.cuda_index) == entry)
        ]
        if not by_prefix:  # a number means the first MIG instance of that card
            matches = matches[:1]
        if len(matches) != 1 or matches[0] in chosen:
            break
        chosen.append(matches[0])
    return [gpu for gpu in chosen if gpu.uuid]


def free_bytes(gpu: Gpu) -> int | None:
    """Just now. It means little without the card's lease, since our own attempts fill cards."""
    reply = ask(Memory, [*COMMAND, "memory", gpu.uuid], os.environ, LIST_PATIENCE)
    return (reply.answer or Memory()).free_bytes


def probe(gpu: Gpu) -> Health:
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": gpu.uuid}
    reply = ask(Health, [*COMMAND, "probe", gpu.uuid], env, PROBE_PATIENCE)
    if not reply.answer:
        return Health(fault=f"its health probe {'hung' if reply.ending.timeout else 'crashed'}")
    if reply.answer.fault:
        return Health(fault=f"it failed its health probe: {reply.answer.fault}")
    return reply.answer


@contextlib.contextmanager
def lease(candidates: Callable[[], list[Gpu]]) -> Iterator[Gpu | None]:
    """Wait for the first free GPU. None once there are no candidates left."""
    while gpus := candidates():
        for gpu in gpus:
            if lock := _try_lock(gpu):
                try:
                    # Its last holder may have retired it just before letting go.
                    if gpu in candidates():
                        yield gpu
                        return
                finally:
                    lock.release()
        time.sleep(0.1)
    yield None


def _try_lock(gpu: Gpu) -> FileLock | None:
    # Not the temporary folder: CI jobs and Slurm give each job its own.
    shared = os.environ.get("PROGRAMDATA", "C:\\") if sys.platform == "win32" else "/tmp"
    folder = Path(os.environ.get("REPRO_LEASE_DIR") or Path(shared, "cudnn-rnn-repro-leases"))
    try:
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o777)
        lock = FileLock(folder / f"{gpu.uuid.replace('/', '-')}.lock", mode=0o666)
        lock.acquire(blocking=False)
    except Timeout:
        return None
    except OSError as error:
        raise StorageError(
            f"cannot lease a GPU in {folder}: {error}; set REPRO_LEASE_DIR"
        ) from None
    return lock
