"""The channel between an xdist worker and the controller's desk. Workers need no shared disk."""

import contextlib
import queue
import threading
import time
from typing import Any

import execnet
import msgspec
import pytest

from repro.errors import StorageError
from repro.plugin.desk import Desk
from repro.plugin.request import Request
from repro.plugin.suite import Suite
from repro.records import Checkpoint, Ended, Record, Started

_HEARTBEAT = 0.5


def connect(config: pytest.Config) -> None:
    """Set an xdist worker up."""
    encoded, channel = config.workerinput["repro"]  # type: ignore[attr-defined]
    request = msgspec.msgpack.decode(encoded, type=Request)
    config.pluginmanager.register(Suite(config, request, _RemoteDesk(channel)), "repro-suite")


class _RemoteDesk:
    def __init__(self, channel: execnet.Channel) -> None:
        self._channel = channel
        self._replies: queue.Queue[tuple[str | None, Any]] = queue.Queue()
        channel.setcallback(self._replies.put, endmarker=("the controller has gone", None))
        threading.Thread(target=self._beat, daemon=True).start()

    def plan(self, case_ids: list[str]) -> None:
        self._call("plan", case_ids)

    def share(self, host: str | None) -> float:
        return float(self._call("share", host))

    def append(self, record: Record) -> None:
        self._call("append", msgspec.json.encode(record))

    def save(self, attempt_id: str, state: Checkpoint, output: tuple[int, bytes] | None) -> None:
        self._call("save", attempt_id, msgspec.structs.astuple(state), output)

    def retired(self) -> dict[str, str]:
        return dict(self._call("retired"))

    def _call(self, *message: object) -> Any:
        """Wait for the reply, so that a start is on disk before the attempt begins."""
        try:
            self._channel.send(message)
        except OSError:
            raise StorageError("the controller has gone") from None
        error, result = self._replies.get()
        if error:
            self._replies.put((error, None))  # final: no later call may wait for ever
            raise StorageError(error)
        return result

    def _beat(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._channel.send(())
                time.sleep(_HEARTBEAT)


class Link:
    """The controller's end."""

    def __init__(self, gateway: execnet.Gateway, desk: Desk, host: str) -> None:
        self.gateway, self.host = gateway, host
        self.silence = 0.0
        self.attempt_id: str | None = None  # the running one
        self._desk = desk
        self.channel = gateway.newchannel()
        self.channel.setcallback(self._serve)

    def _serve(self, message: tuple[Any, ...]) -> None:
        self.silence = 0.0
        if not message:
            return
        reply: tuple[str | None, object]
        try:
            reply = None, self._answer(*message)
        except StorageError as error:
            reply = str(error), None
        with contextlib.suppress(OSError):
            self.channel.send(reply)

    def _answer(self, method: str, *arguments: Any) -> object:
        if method == "append":
            record = msgspec.json.decode(arguments[0], type=Record)
            if isinstance(record, Started | Ended):
                self.attempt_id = record.attempt.id if isinstance(record, Started) else None
            arguments = (record,)
        elif method == "save":
            arguments = (arguments[0], Checkpoint(*arguments[1]), arguments[2])
        return getattr(self._desk, method)(*arguments)
