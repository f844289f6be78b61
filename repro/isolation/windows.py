"""A process in a Windows job object: the whole tree dies when the job's last handle closes."""

import contextlib
import ctypes
import msvcrt
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

import psutil

from repro.worker.protocol import CHANNEL_VARIABLE

assert sys.platform == "win32"

_CREATE_SUSPENDED = 0x4
_DIE_ON_UNHANDLED_EXCEPTION, _KILL_ON_JOB_CLOSE = 0x400, 0x2000
_ACCOUNTING, _EXTENDED_LIMITS = 1, 9
_TERMINATE_AND_SET_QUOTA = 0x101
KILL_PATIENCE = 30.0

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = ctypes.c_void_p


class JobProcess:
    stopped_by: int | None = None

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], folder: str | None, has_events: bool
    ) -> None:
        # Windows would look for a relative program in our folder, not in the child's.
        program = shutil.which(os.path.join(folder or ".", command[0])) or command[0]
        self.events: int | None = None
        handles = []
        with contextlib.ExitStack() as until_started:
            if has_events:
                self.events, theirs = os.pipe()
                until_started.callback(os.close, theirs)
                handles.append(msvcrt.get_osfhandle(theirs))
                os.set_handle_inheritable(handles[0], True)
                env = {**env, CHANNEL_VARIABLE: str(handles[0])}
            self._child = subprocess.Popen(
                [program, *command[1:]],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
                # Suspended, so that it cannot start a process before it is in the job.
                creationflags=_CREATE_SUSPENDED | subprocess.CREATE_NEW_PROCESS_GROUP,
            )
        assert self._child.stdout
        with self._child.stdout:
            self.output = os.dup(self._child.stdout.fileno())
        try:
            self._job = _job_holding(self._child.pid)
            psutil.Process(self._child.pid).resume()
        except BaseException:
            self._child.kill()
            raise

    def wait(self, seconds: float) -> int | None:
        try:
            return self._child.wait(seconds)
        except subprocess.TimeoutExpired:
            return None

    def ask_to_end(self) -> None:
        """There is no signal to send. A worker has dumped its stacks on a timer by now."""

    def close(self) -> bool:
        _kernel.TerminateJobObject(self._job, 1)
        accounting = (ctypes.c_uint32 * 12)()  # [10] is ActiveProcesses
        deadline = time.monotonic() + KILL_PATIENCE
        while time.monotonic() < deadline:
            _kernel.QueryInformationJobObject(
                self._job, _ACCOUNTING, accounting, ctypes.sizeof(accounting), None
            )
            if not accounting[10]:
                break
            time.sleep(0.02)
        _kernel.CloseHandle(self._job)
        return not accounting[10] and self.wait(KILL_PATIENCE) is not None


def _job_holding(pid: int) -> ctypes.c_void_p:
    job = ctypes.c_void_p(_kernel.CreateJobObjectW(None, None))
    limits = (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION; [4] is LimitFlags
    # Without the first flag, a crash would wait behind an error dialog.
    limits[4] = _DIE_ON_UNHANDLED_EXCEPTION | _KILL_ON_JOB_CLOSE
    process = ctypes.c_void_p(_kernel.OpenProcess(_TERMINATE_AND_SET_QUOTA, False, pid))
    try:
        limited = _kernel.SetInformationJobObject(
            job, _EXTENDED_LIMITS, limits, ctypes.sizeof(limits)
        )
        if not (limited and _kernel.AssignProcessToJobObject(job, process)):
            raise ctypes.WinError(ctypes.get_last_error())
    finally:
        _kernel.CloseHandle(process)
    return job
