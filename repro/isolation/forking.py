"""The supervisor's side of the preloaded parents (see worker/launch/preload.py)."""

import contextlib
import socket
import subprocess
import threading
from collections.abc import Mapping
from dataclasses import dataclass

from repro.common.paths import WORKER
from repro.isolation.posix import KeptProcess
from repro.isolation.process import KeeperLostError
from repro.isolation.progress import Output
from repro.isolation.supervisor import pump

# Each holds a framework in memory.
_MAX_PARENTS = 4
_REPLY_PATIENCE = 30.0


class CannotForkError(Exception):
    """The attempt must be spawned instead. It has not started."""


class _ParentGoneError(CannotForkError):
    pass


@dataclass(frozen=True)
class _Child:
    """Forked, and not yet told what to do."""

    process: KeptProcess
    orders: socket.socket

    def is_waiting(self) -> bool:
        try:
            return self.process.wait(0.001) is None
        except KeeperLostError:
            return False

    def start(self, order: str) -> KeptProcess:
        with self.orders, contextlib.suppress(ConnectionError):  # its death shows in its ending
            self.orders.send(order.encode())
        return self.process

    def dismiss(self) -> None:
        self.orders.close()
        self.process.close()
        self.process.abandon()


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
        self._spare: _Child | None = None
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

    def start(self, order: str, *, more_to_come: bool) -> KeptProcess:
        """With `more_to_come`, the next child gets ready while this one runs."""
        if not (self._spare and self._spare.is_waiting()):
            self.drop_spare()
            self._spare = self._fork()
        child, self._spare = self._spare, self._fork() if more_to_come else None
        return child.start(order)

    def _fork(self) -> _Child:
        process = KeptProcess(has_events=True)
        orders, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        # On an error this closes the control socket, so a keeper that did start ends its child.
        with orders, theirs, process.handing_over() as descriptors:
            with contextlib.suppress(OSError):  # a dead parent shows in the reply
                socket.send_fds(self._requests, [b"fork"], [*descriptors, theirs.fileno()])
            if (reply := self.reply(_REPLY_PATIENCE)) != "forked":
                raise CannotForkError(reply)
            return _Child(process, orders.dup())

    def drop_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare:
            spare.dismiss()

    def close(self) -> None:
        self.drop_spare()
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
        fresh, last = key not in self._parents, next(reversed(self._parents), None)
        if last not in (None, key):
            self._parents[last].drop_spare()  # it takes as much memory as a parent
        if fresh:
            if len(self._parents) >= _MAX_PARENTS:
                self._parents.pop(next(iter(self._parents))).close()
            command = [python, str(WORKER), "launch.preload", framework, str(int(self._core_dumps))]
            self._parents[key] = _Parent(command, env)
        parent = self._parents[key] = self._parents.pop(key)
        try:
            if fresh:
                parent.reply(patience)
            return parent.start(order, more_to_come=key == last), parent.output.kept()
        except CannotForkError as error:
            self._parents.pop(key).close()
            if isinstance(error, _ParentGoneError) and not fresh:
                return self.fork(python, framework, env, order, patience)
            self._refusals[key] = str(error)
            raise

    def close(self) -> None:
        while self._parents:
            self._parents.popitem()[1].close()
