"""Say from which files the replaced packages load. As a module: see that they can be imported."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import importlib
import importlib.util
import json
import os
import sys
from typing import Any

from .protocol import REPLACED_VARIABLE, Loaded
from .watch.tell import send

_PARTS = json.loads(os.environ.get(REPLACED_VARIABLE, "{}"))
_PACKAGE_OF = {module: name for name, parts in _PARTS.items() for module in parts["modules"]}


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


def main() -> None:
    """Any other way to fail may be the very fault that is being looked for."""
    try:
        for parts in _PARTS.values():
            for module in parts["modules"][:1]:
                importlib.import_module(module)
    except (ImportError, SyntaxError, OSError) as error:
        print(f"{type(error).__name__}: {error}")
        sys.exit(3)


def loaded_files() -> dict[str, list[str]]:
    libraries = loaded_libraries()
    found = {
        name: [path for path in libraries if os.path.basename(path) in parts["libraries"]]
        for name, parts in _PARTS.items()
    }
    return {name: paths for name, paths in found.items() if paths}


def found_modules() -> dict[str, list[str]]:
    """Where they would be imported from."""
    firsts = [module for parts in _PARTS.values() for module in parts["modules"][:1]]
    return {name: paths for module in firsts for name, paths in _found(module).items()}


def _found(module: str) -> dict[str, list[str]]:
    spec = importlib.util.find_spec(module)
    return {_PACKAGE_OF[module]: [spec.origin]} if spec and spec.origin else {}


def install() -> None:
    """In a user's program. Modules are told of before they load, since that may crash."""
    send(Loaded({}))
    sys.meta_path.insert(0, _Finder())
    atexit.register(_tell_libraries)
    leave = os._exit

    def tell_and_leave(status: int) -> Any:
        _tell_libraries()
        leave(status)

    vars(os)["_exit"] = tell_and_leave  # as multiprocessing's children leave


def _tell_libraries() -> None:
    with contextlib.suppress(Exception):
        send(Loaded(loaded_files()))


class _Finder:
    def __init__(self) -> None:
        self._seen: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name in _PACKAGE_OF and name not in self._seen:
            self._seen.add(name)
            with contextlib.suppress(Exception):
                send(Loaded(_found(name)))
