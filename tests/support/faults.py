"""Real ways for a process to fail. As a program: `faults.py FAULT` strikes after step 3 of 5."""

import atexit
import ctypes
import os
import signal
import subprocess
import sys

STRIKES_AFTER = 3
# Each fault's outcome and ending.
FAULTS = {
    "segfault": ("crashed", "SIGSEGV"),
    "abort": ("crashed", "SIGABRT"),
    "sigkill": ("crashed", "SIGKILL"),
    "early-exit": ("incomplete", "exit 0"),
    "exit-3": ("error", "exit 3"),
    "native-hang": ("hung", "stall timeout"),
    "sigstop": ("hung", "stall timeout after SIGSTOP"),
    "crash-at-exit": ("crashed", "SIGSEGV"),
    "flood": ("crashed", "SIGABRT"),
    "garbage": ("error", "exit 1"),
    "grandchild": ("passed", "exit 0"),
    "none": ("passed", "exit 0"),
}


def strike(fault, flood_megabytes=200):
    os.write(2, b"first words\n")
    if fault == "flood":
        for _ in range(flood_megabytes):
            sys.stderr.buffer.write((b"x" * 999 + b"\n") * 1000)
        sys.stderr.flush()
    elif fault == "garbage":
        os.write(2, b"\xff\xfe\x00\x01\x1b[31m]]> <&\x07\n")
    os.write(2, b"last words\n")
    if fault == "segfault":
        ctypes.string_at(0)
    elif fault in ("abort", "flood"):
        os.abort()
    elif fault in ("sigkill", "sigstop"):
        os.kill(os.getpid(), getattr(signal, fault.upper()))
    elif fault in ("early-exit", "exit-3", "garbage"):
        sys.exit({"early-exit": 0, "exit-3": 3, "garbage": 1}[fault])
    elif fault == "native-hang":
        hold_the_gil()
    elif fault == "crash-at-exit":
        atexit.register(ctypes.string_at, 0)
    elif fault == "grandchild":
        sleeper = [sys.executable, "-c", "import time; time.sleep(600)"]
        subprocess.Popen(sleeper, start_new_session=True)


def hold_the_gil():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while True:
        if sys.platform == "win32":
            ctypes.PyDLL("kernel32").Sleep(600_000)
        else:
            ctypes.PyDLL(None).sleep(600)


if __name__ == "__main__":
    for step in range(1, 6):
        print(f"step {step}")
        if step == STRIKES_AFTER:
            strike(sys.argv[1], *map(int, sys.argv[2:]))
