"""Under `--capture`: look at a call's values, and keep them in a file until the next call.

Every array has its rows first, and then its time steps if it has any. Weights have neither.
"""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from dataclasses import asdict
from typing import Any, Sequence

import numpy as np

from ..job import Array
from ..protocol import (
    CAPTURE_VARIABLE,
    MOST_CAPTURED_BYTES,
    NOT_FINITE,
    BadValue,
    Broken,
    Call,
    Captured,
    Unchecked,
)
from . import float64, tell

_NOUNS = {"x": "the input", "state": "the state", "gradient": "the incoming gradient"}


class _Slot:
    """A thread's file. It goes with the thread, unless that ended inside a call."""

    def __init__(self) -> None:
        self.pid, self.in_flight = os.getpid(), False
        self.is_main = threading.current_thread() is threading.main_thread()
        self.name = f"{self.pid}-{threading.get_ident()}.npz"
        self.path = os.path.join(os.environ[CAPTURE_VARIABLE], self.name)

    def __del__(self) -> None:
        with contextlib.suppress(Exception):
            if not (self.is_main or self.in_flight) and self.pid == os.getpid():
                os.remove(self.path)


_thread = threading.local()


_seconds = [time.monotonic(), 0.0]  # when the program began, and what its replays have taken


def _has_time() -> bool:
    """Replays may take half of a program's time."""
    has_time = _seconds[1] <= (time.monotonic() - _seconds[0]) / 2
    if not has_time:
        tell.once(Unchecked("some calls against float64, which would have taken too long"))
    return has_time


class Recording:
    """One call. `rows` gives the program's number of each row, where they were sorted."""

    def __init__(
        self,
        call: Call,
        settings: dict[str, Any],
        arrays: dict[str, Array],
        rows: Sequence[int] = (),
    ) -> None:
        settings, self._call = {**asdict(call), **settings}, call
        self._replay: float64.Replay | None = None
        self._has_left = False  # a gradient has
        self._is_scaled = call.precision == "float16"  # a scaled loss overflows by design
        if getattr(getattr(_thread, "slot", None), "pid", None) != os.getpid():
            _thread.slot = _Slot()
        self._slot, self._thread = _thread.slot, threading.get_ident()
        self._settings, self._arrays, self._rows = settings, dict(arrays), rows
        self._keep(arrays)

    def left(self, name: str, value: Array, is_own: bool = True) -> None:
        """The output, or a gradient. One that is not its own may have a share from elsewhere."""
        self._slot.in_flight, self._has_left = False, name != "output"
        what = (
            "the output"
            if name == "output"
            else f"the gradient of {_NOUNS.get(name, name.replace('_', ' '))}"
        )
        is_finite = np.isfinite(value).all()
        if self._is_scaled and name != "output":
            return
        if not self._replay and float64.can_replay(self._call) and (_has_time() or not is_finite):
            self._replay = float64.Replay(self._call, self._arrays)
        replay, began = self._replay, time.monotonic()
        if not is_finite and replay and replay.overflows(name):
            refuse(f"{what} of a recurrent call overflows, as it does in float64")
        if not is_finite and name == "output":
            raise tell.RefusedError(NOT_FINITE)
        error = replay.error(name, value) if replay and is_own and is_finite else None
        _seconds[1] += time.monotonic() - began
        if error or not is_finite:
            said = f"is off by {error:.2g} of its largest entry" if error else "is not finite"
            right = "float64 replays the call" if replay else "all that the call got is finite"
            where = f"{what} of a recurrent call {said}, though {right} without fault"
            tell.send(Broken("output" if name == "output" else "gradient", where))
            raise tell.RefusedError(where)

    def backward(self, gradients: dict[str, Array]) -> None:
        if self._has_left:  # in an earlier backward pass
            self._arrays = {k: v for k, v in self._arrays.items() if not k.startswith("gradient")}
        self._arrays.update(gradients)
        self._replay, self._has_left = None, False
        self._keep({} if self._is_scaled else gradients)
        self._slot.in_flight = False

    def _keep(self, new: dict[str, Array]) -> None:
        slot, arrays = self._slot, self._arrays
        slot.in_flight = True
        if sum(each.nbytes for each in arrays.values()) <= MOST_CAPTURED_BYTES:
            os.makedirs(os.path.dirname(slot.path), 0o700, exist_ok=True)
            # Renamed into place, so that SIGKILL never leaves half a file.
            with open(slot.path + ".part", "wb", opener=private) as file:
                everything: Any = {**arrays, "settings": np.array(json.dumps(self._settings))}
                np.savez(file, **everything)
            os.replace(slot.path + ".part", slot.path)
            tell.send(Captured(slot.name), self._thread)
        for name, array in new.items():
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                at = tuple(np.argwhere(~np.isfinite(array))[0])
                kind = name.partition("_")[0]
                row = self._rows[at[0]] if self._rows and kind in _NOUNS else at[0]
                what = _NOUNS.get(kind, name.replace("_", " "))
                refuse(f"{what} of a recurrent call has {array[at]} in row {row}")


def private(path: str, flags: int) -> int:
    """Opens a file for the user's own data."""
    return os.open(path, flags, 0o600)


def require_indices(indices: Array, vocabulary: int) -> None:
    indices = np.atleast_1d(indices)
    for at in np.argwhere((indices < 0) | (indices >= vocabulary))[:1]:
        place = f"row {at[0]}" + "".join(f", position {each}" for each in at[1:2])
        found = f"the input of an embedding has index {indices[tuple(at)]} in {place}"
        refuse(f"{found}, and the embedding takes 0 to {vocabulary - 1}")


def require_lengths(lengths: Array, longest: int) -> None:
    for (row,) in np.argwhere((lengths < 1) | (lengths > longest))[:1]:
        found = f"the lengths of a packed sequence have {lengths[row]} in row {row}"
        refuse(f"{found}, and must be 1 to {longest}")


def refuse(what: str) -> None:
    tell.send(BadValue(what))
    raise tell.RefusedError(what)
