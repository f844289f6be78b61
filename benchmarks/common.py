import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from repro.cases.matrix import load_matrix
from repro.export.script import short_script, training_lines
from tests.support.project import Project

TIER = "gpu" if "gpu" in sys.argv else "cpu"
_KNOWN = ["torch", "tensorflow"]
FRAMEWORKS = [name for name in _KNOWN if name in sys.argv] or _KNOWN

CLOCK = """
import atexit, os, statistics, sys, time
times = []
def print(*_, **__): times.append(time.perf_counter())
gaps = lambda: [b - a for a, b in zip(times[30:], times[31:])]
atexit.register(lambda: sys.stdout.write(f"median step {statistics.median(gaps())}\\n{times}\\n"))
"""


@contextlib.contextmanager
def project():
    with tempfile.TemporaryDirectory() as folder:
        made = Project(Path(folder))
        # One thread each, so that what is compared does not depend on who gets the other core.
        made.env |= {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
        yield made


def timed(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def measured(folder, *arguments):
    """Seconds and peak megabytes of one `repro` command."""
    began = time.perf_counter()
    command = [sys.executable, "-m", "repro", *map(str, arguments)]
    process = subprocess.Popen(
        command, cwd=folder.folder, env=folder.env, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.perf_counter() - began, usage.ru_maxrss / 1000


def clocked_script(folder, framework, sizes=None):
    """Write `lstm-256` as the folder's matrix, and give its script with a clock for `print`."""
    entry = {"model": "lstm-256", "framework": framework, "steps": 300, "check": False}
    folder.matrix(entry | (sizes or {}))
    (case,) = load_matrix(str(folder.folder / "m.toml"), [TIER])
    return short_script(CLOCK, training_lines(case))
