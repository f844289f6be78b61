"""Start a fresh process tree, as this platform does it."""

import sys
from collections.abc import Mapping, Sequence

from repro.isolation.process import Process


def spawn(
    command: Sequence[str],
    env: Mapping[str, str],
    *,
    folder: str | None = None,
    has_events: bool = True,
    core_dumps: bool = False,
) -> Process:
    """With `has_events`, it gets a pipe of its own for them, named in its environment."""
    if sys.platform == "win32":
        from repro.isolation.windows import JobProcess

        return JobProcess(command, env, folder, has_events)
    from repro.isolation.posix import KeptProcess

    return KeptProcess.spawn(command, env, folder, has_events, core_dumps)
