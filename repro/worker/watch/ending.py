"""Have a process say how it ends, since its parent may hide that from the supervisor."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import os
import sys
import tempfile
import traceback
from typing import Any

from ..protocol import Joined, Leaving, own_frame
from . import tell, updates

_enable, _exit = faulthandler.enable, os._exit
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK")


class _Process:
    def __init__(self) -> None:
        self.pid = os.getpid()
        # The supervisor reads it, and removes it. With no supervisor, it stays on standard error.
        self.dump, self.dump_path = (
            tempfile.mkstemp(prefix="repro-dump-") if tell.is_heard() else (2, "")
        )
        self.is_leaving = False


_process: _Process | None = None


def join() -> _Process:
    """A forked child joins only once it makes a call: a DataLoader forks many that never do."""
    global _process
    if _process and _process.pid == os.getpid():
        return _process
    if not _process:
        atexit.register(_leave)
        vars(os)["_exit"] = _leave_at_once  # as multiprocessing's children do
        vars(faulthandler)["enable"] = _enable_keeping_the_dump
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_dump_to_standard_error)
    _process = _Process()
    _enable(_process.dump, all_threads=True)
    tell.send(Joined(_process.dump_path, rank()))
    return _process


def rank() -> int | None:
    named = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(each) for each in named if each.isdecimal()), None)


def _dump_to_standard_error() -> None:
    with contextlib.suppress(Exception):
        _enable(2, all_threads=True)


def _enable_keeping_the_dump(file: Any = None, *arguments: Any, **named: Any) -> None:
    """pytest and others point it at standard error, where the supervisor puts ours as well."""
    with contextlib.suppress(Exception):
        number = 2 if file is None else file if isinstance(file, int) else file.fileno()
        if _process and _process.pid == os.getpid() and os.path.sameopenfile(number, 2):
            return _enable(_process.dump, all_threads=True)
    return _enable(sys.stderr if file is None else file, *arguments, **named)


def _leave(status: int = 0) -> None:
    process = _process
    if not process or process.pid != os.getpid() or process.is_leaving:
        return
    process.is_leaving = True
    with tell.Guard():
        # A notebook's kernel keeps the error of any cell, and lives on.
        error = None if "ipykernel" in sys.modules else getattr(sys, "last_value", None)
        frames = reversed(traceback.extract_tb(error.__traceback__)) if error else ()
        frame = own_frame((each.filename, each.lineno, each.name) for each in frames)
        failed = bool(status or error)
        if not failed:
            updates.finish()
        tell.send(Leaving(failed, frame))


def _leave_at_once(status: int) -> Any:
    _leave(status)
    _exit(status)
