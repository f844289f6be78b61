"""The supervisor's side of the preloaded parents (see worker/launch/preload.py)."""

import contextlib
import socket
import subprocess
import threading
from collections.abc import Mapping

from repro.isolation.output import Output
from repro.isolation.posix import KeptProcess
from repro.isolation.supervisor import pump
from repro.shipped import WORKER

# Each holds a framework in memory.
_MAX_PARENTS = 4
_REPLY_PATIENCE = 30.0


class CannotForkError(Exception):
    """The attempt must be spawned instead. It has not started."""


class _ParentGoneError(CannotForkError):
    pass


class _Parent:
    def __init__(self, command: list[str], env: Mapping[str, str]) -> None:
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                command,
                env=env,
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        assert self._process.stdout
        self.output = Output()
        self._reader = threading.Thread(
            target=pump,
            args=(self._process.stdout.fileno(), self.output.add, False),
            daemon=True,
        )
        self._reader.start()

    def reply(self, seconds: float) -> str:
        self._requests.settimeout(seconds)
        with contextlib.suppress(OSError):
            if reply := self._requests.recv(4096):
                return reply.decode()
        raise _ParentGoneError("the preloaded parent died or did not answer")

    def fork(self, order: str) -> KeptProcess:
        process = KeptProcess(has_events=True)
        # On an error this closes the control socket, so a keeper that did start ends its child.
        with process.handing_over() as descriptors:
            with contextlib.suppress(OSError):  # a dead parent shows in the reply
                socket.send_fds(self._requests, [order.encode()], descriptors)
            if (reply := self.reply(_REPLY_PATIENCE)) != "forked":
                raise CannotForkError(reply)
        return process

    def close(self) -> None:
        self._requests.close()
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._reader.join(1)
        if self._process.stdout and not self._reader.is_alive():
            self._process.stdout.close()


class Parents:
    """One preloaded parent for each interpreter, framework and environment.

    Libraries read variables as they load, so only a parent that was started with a case's
    variables and GPU gives the same child as spawning does.
    """

    def __init__(self, core_dumps: bool) -> None:
        self._core_dumps = core_dumps
        self._parents: dict[object, _Parent] = {}  # least recently used first
        self._refusals: dict[object, str] = {}

    def fork(
        self, python: str, framework: str, env: Mapping[str, str], order: str, patience: float
    ) -> tuple[KeptProcess, bytes]:
        """The started attempt, and what the framework printed when it was imported."""
        key = (python, framework, frozenset(env.items()))
        if key in self._refusals:
            raise CannotForkError(self._refusals[key])
        fresh = key not in self._parents
        if fresh:
            if len(self._parents) >= _MAX_PARENTS:
                self._parents.pop(next(iter(self._parents))).close()
            command = [python, str(WORKER), "launch.preload", framework, str(int(self._core_dumps))]
            self._parents[key] = _Parent(command, env)
        parent = self._parents[key] = self._parents.pop(key)
        try:
            if fresh:
                parent.reply(patience)
            return parent.fork(order), parent.output.kept()
        except CannotForkError as error:
            self._parents.pop(key).close()
            if isinstance(error, _ParentGoneError) and not fresh:
                return self.fork(python, framework, env, order, patience)
            self._refusals[key] = str(error)
            raise

    def close(self) -> None:
        while self._parents:
            self._parents.popitem()[1].close()
