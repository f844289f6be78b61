"""The shared libraries in this process."""

from __future__ import annotations

import ctypes
import sys


def loaded_libraries() -> list[str]:
    paths = []
    if sys.platform == "win32":
        modules, size = (ctypes.c_void_p * 4096)(), ctypes.c_ulong()
        ctypes.windll.psapi.EnumProcessModules(
            ctypes.c_void_p(-1), modules, ctypes.sizeof(modules), ctypes.byref(size)
        )
        text = ctypes.create_unicode_buffer(4096)
        for module in filter(None, modules):
            ctypes.windll.kernel32.GetModuleFileNameW(ctypes.c_void_p(module), text, len(text))
            paths.append(text.value)
    elif sys.platform == "linux":
        with open("/proc/self/maps") as maps:
            paths = [line.rstrip("\n").split(None, 5)[-1] for line in maps]
    return sorted(set(paths))
