"""Ask NVML. Each call that may hang gets a thread, so that it costs only its own answer."""

import threading
import time
from collections.abc import Callable
from typing import Any

import pynvml

from repro.gpu.messages import Gpu, Health, Listing

GONE = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
PATIENCE = 2.0
# Without persistence mode, the first call about a card has to start it.
_START_PATIENCE = 20.0


def optional(name: str, *arguments: object, gone: Callable[[str], None] | None = None) -> Any:
    """None where the driver, the card or these bindings lack the call, or the card is gone."""
    try:
        return getattr(pynvml, name)(*arguments)
    except pynvml.NVMLError as error:
        if gone and error.value in GONE:
            gone(str(error))
    except AttributeError:
        pass
    return None


def background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def finish(*threads: threading.Thread, patience: float = PATIENCE) -> None:
    deadline = time.monotonic() + patience
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))


def list_gpus() -> Listing:
    try:
        pynvml.nvmlInit()
        gpus: list[dict[str, Any]] = [{"index": i} for i in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError as error:
        return Listing(error=str(error), error_code=error.value)
    system: dict[str, Any] = {}

    def read(into: dict[str, Any], key: str, call: str, field: str | None, *of: object) -> None:
        if (value := optional(call, *of)) is not None:
            into[key] = getattr(value, field) if field else value

    def describe(gpu: dict[str, Any]) -> None:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(gpu["index"])
        except pynvml.NVMLError as error:
            gpu["forbidden"] = error.value == pynvml.NVML_ERROR_NO_PERMISSION
            return
        read(gpu, "uuid", "nvmlDeviceGetUUID", None, handle)
        details = [
            ("name", "nvmlDeviceGetName", None),
            ("memory_bytes", "nvmlDeviceGetMemoryInfo", "total"),
            ("bus", "nvmlDeviceGetPciInfo", "busId"),
            ("capability", "nvmlDeviceGetCudaComputeCapability", None),
            ("driver_model", "nvmlDeviceGetCurrentDriverModel", None),
        ]
        finish(*(background(read, gpu, *detail, handle) for detail in details))

    about_system = [
        background(read, system, "driver", "nvmlSystemGetDriverVersion", None),
        background(read, system, "cuda", "nvmlSystemGetCudaDriverVersion_v2", None),
    ]
    finish(*(background(describe, gpu) for gpu in gpus), patience=_START_PATIENCE)
    finish(*about_system)
    return Listing([Gpu(**gpu) for gpu in gpus], **system)


def find(uuid: str) -> Any:
    """The card's handle. Raises NO_PERMISSION if that may be why it is not to be found."""
    pynvml.nvmlInit()
    why = pynvml.NVML_ERROR_GPU_IS_LOST
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            if pynvml.nvmlDeviceGetUUID(handle) == uuid:
                return handle
        except pynvml.NVMLError as error:  # another card's trouble is not this one's
            if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
                why = error.value
    raise pynvml.NVMLError(why)


def probe(uuid: str) -> Health | None:
    """None if NVML has nothing against the card."""
    faults: list[str] = []
    try:
        handle = find(uuid)
        finish(background(lambda: optional("nvmlDeviceGetMemoryInfo", handle, gone=faults.append)))
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_NO_PERMISSION:
            faults.append(str(error))
    return Health(fault=faults[0]) if faults else None
