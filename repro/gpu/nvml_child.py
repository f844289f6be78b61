"""All calls to NVML and the CUDA driver, in a process of their own because any of them can hang.

    python nvml_child.py list          what is there
    python nvml_child.py cuda          how CUDA numbers and sizes the cards
    python nvml_child.py watch UUID    readings and Xids, until standard input closes
    python nvml_child.py probe UUID    whether the GPU still works

Answers are JSON objects, one a line. It runs by path and imports nothing from this package.
"""

import contextlib
import ctypes
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import pynvml

_GONE = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_PATIENCE = 2.0
# Without persistence mode, the first call about a card has to start it.
_START_PATIENCE = 20.0
# CUDA errors of a sound card that others hold: it is full, in exclusive mode, or MPS has no room.
_BUSY = {2, 46, 216, 805, 806, 807, 808, 809}


def send(**facts: object) -> None:
    os.write(1, json.dumps(facts).encode() + b"\n")


def optional(name: str, *arguments: object) -> Any:
    """None where the driver, the card or these bindings lack the call."""
    try:
        return getattr(pynvml, name)(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _GONE:
            send(lost=str(error))
    except AttributeError:
        pass
    return None


def background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def finish(*threads: threading.Thread, patience: float = _PATIENCE) -> None:
    deadline = time.monotonic() + patience
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))


def list_gpus() -> None:
    pynvml.nvmlInit()
    gpus: list[dict[str, Any]] = [{"index": i} for i in range(pynvml.nvmlDeviceGetCount())]
    system: dict[str, Any] = {}

    def read(into: dict[str, Any], key: str, call: str, field: str | None, *of: object) -> None:
        value = optional(call, *of)
        into[key] = getattr(value, field) if field and value is not None else value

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
    send(gpus=[dict(gpu) for gpu in gpus], **system)


def cuda_driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def list_cuda() -> None:
    """In CUDA's own order. This makes no context, so it disturbs nobody on the cards."""
    cuda, count, cards = cuda_driver(), ctypes.c_int(), []
    if not cuda or cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return
    for ordinal in range(count.value):
        device, bus, size = ctypes.c_int(), ctypes.create_string_buffer(32), ctypes.c_size_t()
        cuda.cuDeviceGet(ctypes.byref(device), ordinal)
        if cuda.cuDeviceGetPCIBusId(bus, len(bus), device):
            return
        cuda.cuDeviceTotalMem_v2(ctypes.byref(size), device)
        cards.append({"bus": bus.value.decode(), "memory_bytes": size.value})
    send(cards=cards)


def find(uuid: str) -> Any:
    """The card's handle. Raises NO_PERMISSION if that may be why it is not to be found."""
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


def watch(uuid: str) -> None:
    """Each reading has its own thread, so that one hung call costs only that reading."""
    pynvml.nvmlInit()
    handle, ending = find(uuid), threading.Event()

    def first_of(*calls: tuple[Any, ...]) -> Any:
        values = (optional(name, handle, *arguments) for name, *arguments in calls)
        return next((value for value in values if value is not None), None)

    def pids() -> list[int] | None:
        """Graphics programs too: a desktop's memory would otherwise count as the attempt's."""
        computing = optional("nvmlDeviceGetComputeRunningProcesses", handle)
        drawing = optional("nvmlDeviceGetGraphicsRunningProcesses", handle)
        if computing is None or (drawing is None and not computing):
            return None
        return sorted({process.pid for process in computing + (drawing or [])})

    readers: dict[str, Callable[[], Any]] = {
        "used_bytes": lambda: getattr(optional("nvmlDeviceGetMemoryInfo", handle), "used", None),
        "temperature": lambda: first_of(
            ("nvmlDeviceGetTemperatureV", 0), ("nvmlDeviceGetTemperature", 0)
        ),
        "throttling": lambda: first_of(
            ("nvmlDeviceGetCurrentClocksEventReasons",),
            ("nvmlDeviceGetCurrentClocksThrottleReasons",),
        ),
        "ecc_corrected": lambda: optional("nvmlDeviceGetTotalEccErrors", handle, 0, 0),
        "ecc_uncorrected": lambda: optional("nvmlDeviceGetTotalEccErrors", handle, 1, 0),
        "pids": pids,
    }

    def read(name: str) -> None:
        send(reading=name, value=readers[name]())

    def keep_reading(name: str) -> None:
        while not ending.wait(0.25):
            read(name)
        read(name)

    events = optional("nvmlEventSetCreate")
    registered = threading.Event()

    def register() -> None:
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, events)
            registered.set()

    def wait_for_xids() -> None:
        while registered.is_set():
            last = ending.is_set()
            try:
                send(xid=pynvml.nvmlEventSetWait(events, 100).eventData, at=time.time())
            except pynvml.NVMLError as error:
                if error.value in _GONE:
                    send(lost=str(error))
                if error.value != pynvml.NVML_ERROR_TIMEOUT:
                    return
                if last:
                    send(xids_watched=True)  # through to the end of the window
                    return
                time.sleep(0.01)

    finish(background(register), *(background(read, name) for name in readers))
    threads = [background(wait_for_xids), *(background(keep_reading, name) for name in readers)]
    send(ready=True)
    _closed.wait()
    ending.set()
    finish(*threads)


def probe(uuid: str) -> None:
    """Ask NVML, then have CUDA's driver write to the card's memory and read it back."""
    try:
        pynvml.nvmlInit()
        finish(background(optional, "nvmlDeviceGetMemoryInfo", find(uuid)))
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_NO_PERMISSION:  # which leaves it to CUDA to say
            raise
    if not (cuda := cuda_driver()):
        send(healthy=True)  # nothing to ask; the frameworks will fail to see the GPU
        return
    device, context, memory = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64()
    result, four = ctypes.c_uint32(), ctypes.c_size_t(4)
    for name, *arguments in [
        ("cuInit", 0),
        ("cuDeviceGet", ctypes.byref(device), 0),
        ("cuDevicePrimaryCtxRetain", ctypes.byref(context), device),
        ("cuCtxSetCurrent", context),
        ("cuMemAlloc_v2", ctypes.byref(memory), four),
        ("cuMemsetD32_v2", memory, 0x5EED, ctypes.c_size_t(1)),
        ("cuMemcpyDtoH_v2", ctypes.byref(result), memory, four),
    ]:
        if status := getattr(cuda, str(name))(*arguments):
            said = f"{name} gave CUDA error {status}"
            send(healthy=True, busy=said) if status in _BUSY else send(lost=said)
            return
    send(**({"healthy": True} if result.value == 0x5EED else {"lost": "its memory is corrupt"}))


_closed = threading.Event()


def _exit_after_input_closes() -> None:
    """Whatever NVML is doing: the supervisor may have died."""
    os.read(0, 1)
    _closed.set()
    time.sleep(_PATIENCE + 0.5)
    os._exit(0)


def main(action: str, *arguments: str) -> None:
    if action == "watch":
        background(_exit_after_input_closes)
    actions: dict[str, Callable[..., None]] = {
        "list": list_gpus,
        "cuda": list_cuda,
        "watch": watch,
        "probe": probe,
    }
    try:
        actions[action](*arguments)
    except pynvml.NVMLError as error:
        send(error=str(error), error_code=error.value)
        if error.value in _GONE:
            send(lost=str(error))
    os._exit(0)  # threads may be stuck in the driver


if __name__ == "__main__":
    main(*sys.argv[1:])
