"""The channel from an xdist worker to the controller's recorder. Workers need no shared disk."""

import contextlib
import queue
import threading
import time
from typing import Any

import execnet
import msgspec
import pytest

from repro.errors import StorageError
from repro.plugin.suite import Suite
from repro.records import Checkpoint, Ended, Record, Started
from repro.runner.recorder import Recorder
from repro.runner.run import Runner
from repro.runner.settings import Request

_HEARTBEAT = 0.5


class _Append(msgspec.Struct, tag=True):
    record: Record


class _Save(msgspec.Struct, tag=True):
    attempt_id: str
    state: Checkpoint
    output: tuple[int, bytes] | None


class _Share(msgspec.Struct, tag=True):
    host: str | None


class _Retired(msgspec.Struct, tag=True):
    pass


_Call = _Append | _Save | _Share | _Retired
_CALLS: msgspec.msgpack.Decoder[_Call] = msgspec.msgpack.Decoder(_Call)


def connect(config: pytest.Config) -> None:
    """Set an xdist worker up."""
    encoded, channel = config.workerinput["repro"]  # type: ignore[attr-defined]
    request = msgspec.msgpack.decode(encoded, type=Request)
    runner = Runner(request, _RemoteRecorder(channel))
    config.pluginmanager.register(Suite(config, request, runner), "repro-suite")


class _RemoteRecorder:
    def __init__(self, channel: execnet.Channel) -> None:
        self._channel = channel
        self._replies: queue.Queue[tuple[str | None, Any]] = queue.Queue()
        channel.setcallback(self._replies.put, endmarker=("the controller has gone", None))
        threading.Thread(target=self._beat, daemon=True).start()

    def share(self, host: str | None) -> float:
        return float(self._call(_Share(host)))

    def append(self, record: Record) -> None:
        self._call(_Append(record))

    def save(self, attempt_id: str, state: Checkpoint, output: tuple[int, bytes] | None) -> None:
        self._call(_Save(attempt_id, state, output))

    def retired(self) -> dict[str, str]:
        return dict(self._call(_Retired()))

    def _call(self, call: _Call) -> Any:
        """Wait for the reply, so that a start is on disk before the attempt begins."""
        try:
            self._channel.send(msgspec.msgpack.encode(call))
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
                self._channel.send(b"")
                time.sleep(_HEARTBEAT)


class Link:
    """The controller's end."""

    def __init__(self, gateway: execnet.Gateway, recorder: Recorder, host: str) -> None:
        self.gateway, self.host = gateway, host
        self.silence = 0.0
        self.attempt_id: str | None = None  # the running one
        self._recorder = recorder
        self.channel = gateway.newchannel()
        self.channel.setcallback(self._serve)

    def _serve(self, message: bytes) -> None:
        self.silence = 0.0
        if not message:
            return
        reply: tuple[str | None, object]
        try:
            reply = None, self._answer(_CALLS.decode(message))
        except StorageError as error:
            reply = str(error), None
        with contextlib.suppress(OSError):
            self.channel.send(reply)

    def _answer(self, call: _Call) -> object:
        match call:
            case _Append(record):
                if isinstance(record, Started | Ended):
                    self.attempt_id = record.attempt.id if isinstance(record, Started) else None
                self._recorder.append(record)
            case _Save(attempt_id, state, output):
                self._recorder.save(attempt_id, state, output)
            case _Share(host):
                return self._recorder.share(host)
            case _Retired():
                return self._recorder.retired()
        return None
