"""Find the process of a hung program that the others wait for."""

import contextlib
import re
import signal
import sys
import time

import psutil

from repro.watch.processes import FRAME, WatchedProcess
from repro.worker.protocol import own_frame

_PATIENCE = 3.0
# DistributedDataParallel waits for the others at the end of `backward`.
_WAITS = re.compile(r"[/\\](?:distributed|distribute|parallel|autograd|horovod|deepspeed)[/\\]")


def stuck_processes(processes: list[WatchedProcess]) -> list[tuple[WatchedProcess, str | None]]:
    """Each with its own line, the likeliest culprit first. They are aborted, for their stacks.

    A launcher puts each rank in a session of its own, which a signal to the group does not reach.
    """
    ours = {child.pid: child for child in psutil.Process().children(recursive=True)}
    alive = [each for each in processes if each.dump and each.pid in ours and not each.is_gone]
    if sys.platform == "win32":
        return []
    # Stopped first, or one would go on as soon as it lost another.
    for number in (signal.SIGSTOP, signal.SIGABRT, signal.SIGCONT):
        for each in alive:
            with contextlib.suppress(psutil.Error):
                ours[each.pid].send_signal(number)
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline and not all(each.is_gone for each in alive):
        time.sleep(0.02)
        for each in alive:
            each.look()
    frames = {each.pid: _main_frames(each.dumped) for each in alive}
    for each in alive:
        each.death = None  # which was our doing

    def progress(process: WatchedProcess) -> tuple[bool, bool, int, int]:
        own = frames[process.pid]
        inner = own[: next((n for n, frame in enumerate(own) if own_frame([frame])), len(own))]
        waits = any(_WAITS.search(file) for file, _, _ in inner)
        return not process.calls, waits, process.steps, process.calls

    return [(each, own_frame(frames[each.pid])) for each in sorted(alive, key=progress)]


def _main_frames(dump: str) -> list[tuple[str, str, str]]:
    """faulthandler prints the main thread last."""
    return FRAME.findall(re.split(r"(?m)^(?:Current thread|Thread) 0x", dump)[-1])
