"""The preloaded parent: imports a framework once, then forks a keeper and a worker on request.

Its standard input is a socket. A request is one message with four file descriptors. The worker
then waits on the last for its order.
"""

from __future__ import annotations

import array
import contextlib
import ctypes
import gc
import importlib
import os
import re
import signal
import socket
import sys
from typing import Iterable

from .. import attempt
from ..protocol import CHANNEL_VARIABLE
from ..training.trainer import trainer_of
from . import keeper

_MADV_POPULATE_WRITE = 23  # Linux before 5.14 refuses it, and copies the pages as they are written


def main(framework: str, core_dumps: str) -> None:
    keeper.die_with_parent()
    requests = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    gc.disable()  # collecting would slow the imports, which leave little garbage
    for name in ["numpy.random", *trainer_of(framework).LAZY_IMPORTS]:
        with contextlib.suppress(ImportError):  # old releases lack some
            importlib.import_module(name)
    gc.freeze()  # or each child's collector would touch every object
    gc.enable()
    filled = filled_memory()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # keepers report for themselves
    sys.stdout.flush()
    requests.send(b"ready")
    while True:
        request, ancillary, _, _ = requests.recvmsg(16, socket.CMSG_SPACE(4 * 4))
        if not request:
            os._exit(0)
        descriptors = control, events, output, orders = array.array("i", ancillary[0][2])
        hazard = _fork_hazard()
        if not hazard and os.fork() == 0:
            break
        requests.send((hazard or "forked").encode())
        for descriptor in descriptors:
            os.close(descriptor)

    requests.close()
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.environ[CHANNEL_VARIABLE] = str(events)
    keeper.fork_kept(control, core_dumps == "1")
    copy_pages(filled)
    with socket.socket(fileno=orders) as waiting:
        order = waiting.recv(2**18)
    if not order:
        os._exit(0)
    attempt.main(order.decode())


def _fork_hazard() -> str | None:
    """Why a child of this process could not be trusted."""
    with contextlib.suppress(OSError, AttributeError):
        cuda = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
        # Until cuInit, every driver call answers 3, CUDA_ERROR_NOT_INITIALIZED.
        if cuda.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != 3:
            return "importing the framework initialised CUDA"
    if len(os.listdir("/proc/self/task")) > 1:
        # NumPy's BLAS ends its threads at a fork. Any that remain come from computing.
        if os.fork() == 0:
            os._exit(0)
        if len(os.listdir("/proc/self/task")) > 1:
            return "importing the framework started threads"
    return None


def filled_memory() -> list[range]:
    """The regions that hold this process's own data. One that is partly unused is left out."""
    with open("/proc/self/smaps", "rb") as smaps:
        found = re.findall(rb"(?ms)^(\w+)-(\w+) rw-p.*?^Anonymous: +(\d+)", smaps.read())
    regions = {range(int(low, 16), int(high, 16)): int(kib) * 1024 for low, high, kib in found}
    return [region for region, filled in regions.items() if filled > 0.9 * len(region)]


def copy_pages(regions: Iterable[range]) -> None:
    """Shutting down writes to most pages shared with the parent, which costs a fault each."""
    madvise = ctypes.CDLL(None).madvise
    for region in regions:
        madvise(ctypes.c_void_p(region.start), ctypes.c_size_t(len(region)), _MADV_POPULATE_WRITE)
