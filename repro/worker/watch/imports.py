"""Hook each framework as the program imports it. Until then, nothing else of ours is loaded."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys

TYPE_CHECKING = False  # importing typing would slow every Python that the program starts
if TYPE_CHECKING:
    from typing import Any

# A folder's watch.py hooks the module that has the folder's name.
_FOLDERS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "frameworks")
_HOOKED = {
    name: name for name in os.listdir(_FOLDERS) if os.path.exists(f"{_FOLDERS}/{name}/watch.py")
}
_HOOKED["tf_keras"] = "keras"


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
        with tell.Guard():  # beforehand, since the import itself may be what crashes
            _announce(name)
        execute(module)
        with tell.Guard():
            hooks = importlib.import_module(f"..frameworks.{_HOOKED[name]}.watch", __package__)
            hooks.hook(module)
        return None

    return execute_and_hook


def _announce(module: str) -> None:
    from ..job import FRAMEWORKS
    from ..protocol import Importing
    from . import ending, notebook, tell

    ending.join()
    notebook.follow_kernel()
    if module in FRAMEWORKS:
        tell.send(Importing(module, sys.executable))
