"""Copy a forked child's pages in bulk while it waits, so that it runs and exits sooner."""

from __future__ import annotations

import ctypes
import re
from typing import Iterable

_MADV_POPULATE_WRITE = 23  # Linux before 5.14 refuses it, and copies the pages as they are written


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
