"""The keeper: an attempt's parent on POSIX, which sees to it that no process is left.

It reports `pid N`, `stopped SIGNAL` and `exit CODE` on a socket. When the attempt ends, or the
socket closes because the supervisor said so or died, it kills every descendant and exits.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import select
import signal
import sys
import time

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def main(control: str, core_dumps: str, *command: str) -> None:
    fork_kept(int(control), core_dumps == "1")
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"error: cannot start {command[0]!r}: {error.strerror}", file=sys.stderr, flush=True)
        os._exit(127)


def fork_kept(control: int, core_dumps: bool) -> None:
    """Fork, and return only in the child. The caller's process becomes its keeper."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans come to us, even those in a new session
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    child = os.fork()
    if child == 0:
        os.close(control)
        os.setpgid(0, 0)
        die_with_parent()
        hard = resource.getrlimit(resource.RLIMIT_CORE)[1]
        resource.setrlimit(resource.RLIMIT_CORE, (hard if core_dumps else 0, hard))
        return
    try:
        with contextlib.suppress(OSError):  # the child may have got there first
            os.setpgid(child, child)
        _watch(child, control)
    finally:
        _kill_descendants(child)
        os._exit(0)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _watch(child: int, control: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    os.closerange(1, 3)  # or the output pipes would outlive the attempt
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    os.write(control, b"pid %d\n" % child)
    poll = select.poll()
    poll.register(control, select.POLLIN)
    poll.register(woken, select.POLLIN)
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
        if pid == child and os.WIFSTOPPED(status):
            os.write(control, b"stopped %d\n" % os.WSTOPSIG(status))
        elif pid == child:
            code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            os.write(control, b"exit %d\n" % code)
            return
        elif pid == 0:
            if control in dict(poll.poll()):
                return
            os.read(woken, 4096)


def _kill_descendants(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in _children():
                    with contextlib.suppress(OSError):
                        os.kill(pid, signal.SIGKILL)
                time.sleep(0.02)


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else []):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found
