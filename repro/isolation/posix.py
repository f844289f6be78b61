"""The supervisor's side of a keeper (see worker/launch/keeper.py)."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from repro.common.paths import WORKER
from repro.isolation.process import KeeperLostError
from repro.worker.protocol import CHANNEL_PATH_VARIABLE, CHANNEL_VARIABLE

GRACE = 1.0
# The driver can take many seconds to tear down a large context.
KILL_PATIENCE = 30.0


class KeptProcess:
    def __init__(self, has_events: bool) -> None:
        self._control, theirs = socket.socketpair()
        self.output, output = _large_pipe()
        self.events: int | None = None
        if has_events:
            self.events, events = _large_pipe()
        else:
            events = os.dup(output)
        self._their_ends = [theirs.detach(), events, output]
        self._keeper: subprocess.Popen[bytes] | None = None
        self._unread = b""
        self._reported: dict[bytes, int] = {}
        self.stopped_by: int | None = None

    @contextlib.contextmanager
    def handing_over(self) -> Iterator[list[int]]:
        """The control, events and output descriptors, for whoever starts the keeper."""
        try:
            yield self._their_ends
        except BaseException:
            self.abandon()
            raise
        finally:
            for descriptor in self._their_ends:
                os.close(descriptor)

    @classmethod
    def spawn(
        cls,
        command: Sequence[str],
        env: Mapping[str, str],
        folder: str | None,
        has_events: bool,
        core_dumps: bool,
    ) -> Self:
        self = cls(has_events)
        with self.handing_over() as (control, events, output):
            if has_events:
                env = {**env, CHANNEL_VARIABLE: str(events)}
            if has_events and sys.platform == "linux":
                env = {**env, CHANNEL_PATH_VARIABLE: f"/proc/{os.getpid()}/fd/{self.events}"}
            keeper = [sys.executable, "-I", "-S", str(WORKER), "launch.keeper"]
            self._keeper = subprocess.Popen(
                [*keeper, str(control), str(int(core_dumps)), *command],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[control, events] if has_events else [control],
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )
        return self

    def wait(self, seconds: float) -> int | None:
        deadline = time.monotonic() + seconds
        while b"exit" not in self._reported and time.monotonic() < deadline:
            if not self._listen(deadline):
                raise KeeperLostError
        return self._reported.get(b"exit")

    def ask_to_end(self) -> None:
        # faulthandler answers SIGABRT with every thread's stack, even while the GIL is held.
        for number in (signal.SIGABRT, signal.SIGTERM):
            self._signal(number)
            self._signal(signal.SIGCONT)
            if self.wait(GRACE) is not None:
                return

    def close(self) -> bool:
        with self._control:
            with contextlib.suppress(OSError):
                self._control.shutdown(socket.SHUT_WR)
            if b"exit" not in self._reported:
                self._signal(signal.SIGKILL)  # in case the keeper is gone
            deadline = time.monotonic() + KILL_PATIENCE
            while self._listen(deadline):
                if time.monotonic() >= deadline:
                    return False
        if self._keeper:
            self._keeper.wait()
        return True

    def abandon(self) -> None:
        """For one that was never supervised. Its keeper ends it."""
        self._control.close()
        for descriptor in filter(None, (self.output, self.events)):
            os.close(descriptor)

    def _listen(self, deadline: float) -> bool:
        """Take in what the keeper says. False once it has gone."""
        self._control.settimeout(max(deadline - time.monotonic(), 0.001))
        try:
            data = self._control.recv(4096)
        except TimeoutError:
            return True
        *lines, self._unread = (self._unread + data).split(b"\n")
        self._reported.update((word, int(number)) for word, number in map(bytes.split, lines))
        self.stopped_by = self._reported.get(b"stopped")
        return bool(data)

    def _signal(self, number: int) -> None:
        if b"pid" in self._reported:
            with contextlib.suppress(OSError):
                os.killpg(self._reported[b"pid"], number)


def _large_pipe() -> tuple[int, int]:
    """One of the usual size fills between two reads, and holds the program up."""
    ours, theirs = os.pipe()
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(ours, fcntl.F_SETPIPE_SZ, 2**20)
    return ours, theirs
