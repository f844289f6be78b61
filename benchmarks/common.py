import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.project import Project

TIER = "gpu" if "gpu" in sys.argv else "cpu"
_KNOWN = ["torch", "tensorflow"]
FRAMEWORKS = [name for name in _KNOWN if name in sys.argv] or _KNOWN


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
