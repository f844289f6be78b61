"""A started process tree, whatever the platform."""

import sys
from collections.abc import Mapping, Sequence
from typing import Protocol


class Process(Protocol):
    output: int  # a pipe with standard error, and a command's standard output
    events: int | None  # a pipe with a worker's standard output
    stopped_by: int | None  # the signal that last stopped it

    def wait(self, seconds: float) -> int | None:
        """The exit code, negative for a signal, or None while it runs."""

    def ask_to_end(self) -> None:
        """Have the Python stacks dumped, then escalate. `close` is the last resort."""

    def close(self) -> bool:
        """Kill the whole tree. False if part of it survived."""


class KeeperLostError(Exception):
    """The process that knew the exit code was killed."""


def spawn(
    command: Sequence[str],
    env: Mapping[str, str],
    *,
    folder: str | None = None,
    has_events: bool = True,
    core_dumps: bool = False,
) -> Process:
    if sys.platform == "win32":
        from repro.isolation.windows import JobProcess

        return JobProcess(command, env, folder, has_events)
    from repro.isolation.posix import KeptProcess

    return KeptProcess.spawn(command, env, folder, has_events, core_dumps)
