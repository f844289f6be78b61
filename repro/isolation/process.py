"""A started process tree, whatever the platform."""

from typing import Protocol


class Process(Protocol):
    output: int  # a pipe with standard output and standard error
    events: int | None  # a pipe with a worker's events
    stopped_by: int | None  # the signal that last stopped it

    def wait(self, seconds: float) -> int | None:
        """The exit code, negative for a signal, or None while it runs."""

    def ask_to_end(self) -> None:
        """Have the Python stacks dumped, then escalate. `close` is the last resort."""

    def close(self) -> bool:
        """Kill the whole tree. False if part of it survived."""


class KeeperLostError(Exception):
    """The process that knew the exit code was killed."""
