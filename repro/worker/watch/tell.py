"""Tell the supervisor what the program does. Nothing here raises by mistake."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from dataclasses import replace
from typing import Any

from ..channel import Channel, as_line
from ..protocol import (
    AGAINST_VARIABLE,
    CAPTURE_VARIABLE,
    CHANNEL_PATH_VARIABLE,
    RECORD_VARIABLE,
    Call,
    Calling,
    Event,
    HookFailed,
    Optimized,
    Returned,
)

CAPTURES = bool(os.environ.get(CAPTURE_VARIABLE))
RECORDS = RECORD_VARIABLE in os.environ or AGAINST_VARIABLE in os.environ
RETURNED = {cudnn: as_line(Returned(cudnn)) for cudnn in (None, True, False)}
_OPTIMIZED = as_line(Optimized(0)).replace(b"0", b"%d")


class _Outer(threading.local):
    """Layers and optimizers call others. Only the outermost is the program's own."""

    in_layer = in_optimizer = False
    used_cudnn = False  # since that layer began
    in_keras_loop = False  # fit, evaluate or predict
    functions = 0  # the tf.functions that it is in, which `--capture` runs eagerly
    depth = 0  # of any layers, where a record is made or compared
    aside: Any = None  # while a model is run aside from the program, a list for its calls


outer = _Outer()


@functools.lru_cache(maxsize=None)
def _channel() -> tuple[Channel, tuple[int, int]] | None:
    with contextlib.suppress(OSError, KeyError, ValueError):
        channel = Channel(os.environ.get(CHANNEL_PATH_VARIABLE))
        return channel, channel.identity()
    return None


def is_heard() -> bool:
    return _channel() is not None


def write(line: bytes, thread: int = 0) -> None:
    """The line starts with its process and thread. `thread` speaks for another than this one."""
    opened = _channel()
    try:
        if opened and opened[0].identity() == opened[1]:
            opened[0].write(b"%d %d %b" % (os.getpid(), thread or threading.get_ident(), line))
    except OSError:
        pass


def send(event: Event, thread: int = 0) -> None:
    write(as_line(event), thread)


once = functools.lru_cache(maxsize=256)(send)


class RefusedError(RuntimeError):
    """Under `--capture`, a bad value stops the program before the card sees it."""


class Guard:
    """Swallows a fault of the hook's, and says so once."""

    told = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        if isinstance(error, RefusedError):
            return False
        if isinstance(error, Exception) and not Guard.told:
            Guard.told = True
            while traceback.tb_next:
                traceback = traceback.tb_next
            # Its message might quote the program's data.
            send(HookFailed(f"{kind.__name__} in {traceback.tb_frame.f_code.co_name}"))
        return isinstance(error, Exception)


@functools.lru_cache(maxsize=256)  # bounded, for programs in which every batch has another length
def calling_line(calls: tuple[Call, ...], compiled: bool = False, layer: int = 0) -> bytes:
    return as_line(Calling(calls, compiled, False, layer))


@functools.lru_cache(maxsize=256)
def backward_line(call: Call) -> bytes:
    """A backward pass shows that it trains, whatever its layer was told."""
    return as_line(Calling((replace(call, training=True),), False, True))


def optimized(optimizer_id: int) -> None:
    write(_OPTIMIZED % optimizer_id)
