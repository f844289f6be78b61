"""Hook each framework as the program imports it. Until then, nothing else of ours is loaded."""

from __future__ import annotations

import contextlib
import importlib
import sys

TYPE_CHECKING = False  # importing typing would slow every Python that the program starts
if TYPE_CHECKING:
    from typing import Any

# Which framework's folder has the hook for a module.
_HOOKED = {
    "torch": "torch",
    "tensorflow": "tensorflow",
    "keras": "tensorflow",
    "tf_keras": "tensorflow",
}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def __init__(self) -> None:
        self._asking: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _HOOKED or name in self._asking:
            return None
        self._asking.add(name)
        try:
            spec = importlib.import_module("importlib.util").find_spec(name)
        finally:
            self._asking.discard(name)
        with contextlib.suppress(Exception):
            if spec and spec.origin and not isinstance(spec.loader, type):
                spec.loader.exec_module = _hooking(name, spec.loader.exec_module)
        return spec


def _hooking(name: str, execute: Any) -> Any:
    def execute_and_hook(module: Any) -> None:
        if module.__name__ != name:  # the loader serves other modules too
            return execute(module)  # type: ignore[no-any-return]
        tell = importlib.import_module(".tell", __package__)
        if _HOOKED[name] == name:
            tell.importing(name)  # beforehand, since the import itself may be what crashes
        execute(module)
        with tell.Guard():
            hooks = importlib.import_module(f"..frameworks.{_HOOKED[name]}.watch", __package__)
            hooks.hook(module)
        return None

    return execute_and_hook
