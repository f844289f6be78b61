"""The channel from an xdist worker to the controller's recorder. Workers need no shared disk."""

import contextlib
import queue
import threading
import time
from functools import cache, partial
from types import GenericAlias
from typing import Any, cast, get_type_hints

import execnet
import msgspec
import pytest

from repro.common.errors import StorageError
from repro.plugin.suite import Suite
from repro.records.journal import Ended, Started
from repro.runner.recorder import Recorder
from repro.runner.run import Runner
from repro.runner.settings import Request

_HEARTBEAT = 0.5


def connect(config: pytest.Config) -> None:
    """Set an xdist worker up."""
    encoded, channel = config.workerinput["repro"]  # type: ignore[attr-defined]
    request = msgspec.msgpack.decode(encoded, type=Request)
    runner = Runner(request, cast(Recorder, _RemoteRecorder(channel)))
    config.pluginmanager.register(Suite(config, request, runner), "repro-suite")


class _RemoteRecorder:
    def __init__(self, channel: execnet.Channel) -> None:
        self._channel = channel
        self._replies: queue.Queue[tuple[str | None, Any]] = queue.Queue()
        channel.setcallback(self._replies.put, endmarker=("the controller has gone", None))
        threading.Thread(target=self._beat, daemon=True).start()

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: object) -> Any:
        """Wait for the reply, so that a start is on disk before the attempt begins."""
        try:
            self._channel.send((method, msgspec.msgpack.encode(arguments)))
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
                self._channel.send(None)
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

    def _serve(self, message: tuple[str, bytes] | None) -> None:
        self.silence = 0.0
        if not message:
            return
        method, encoded = message
        arguments = msgspec.msgpack.decode(encoded, type=_arguments_of(method))
        if arguments and isinstance(record := arguments[0], Started | Ended):
            self.attempt_id = record.attempt.id if isinstance(record, Started) else None
        reply: tuple[str | None, object]
        try:
            reply = None, getattr(self._recorder, method)(*arguments)
        except StorageError as error:
            reply = str(error), None
        with contextlib.suppress(OSError):
            self.channel.send(reply)


@cache
def _arguments_of(method: str) -> Any:
    *types, _ = get_type_hints(getattr(Recorder, method)).values()
    return GenericAlias(tuple, tuple(types))
