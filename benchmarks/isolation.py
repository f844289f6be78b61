"""24 small cases, whole pytest run: `python -m benchmarks.isolation [gpu] [spawn] [FRAMEWORK]`.

`pip install pytest-isolated` adds that plugin's column.
"""

import importlib.util
import subprocess
import sys

from benchmarks.common import FRAMEWORKS, TIER, project, timed

# The same worker code, called from an ordinary test.
PLAIN = f"""
import pytest
from repro.cases.matrix import load_matrix
from repro.worker.attempt import attempt
from repro.worker.protocol import Order
from repro.worker.training.reporter import Reporter

CASES = load_matrix("m.toml", ["{TIER}"])

@pytest.mark.parametrize("number", [
    pytest.param(n, marks=[pytest.mark.isolated(group=str(n))] * ISOLATED) for n in range(24)
])
def test_case(number):
    job = CASES[number].training
    attempt(job, Reporter(Order(job), len))
"""


# Forks with no supervisor, and times the shutdown of a child that has trained.
OWN_EXIT = f"""
import gc, importlib, os, statistics, sys, time
from repro.cases.matrix import load_matrix
from repro.worker.attempt import attempt
from repro.worker.launch import preload
from repro.worker.protocol import Order
from repro.worker.training.reporter import Reporter
from repro.worker.training.trainer import trainer_of

job = load_matrix("m.toml", ["{TIER}"])[0].training
list(map(importlib.import_module, ["numpy.random", *trainer_of(job.framework).LAZY_IMPORTS]))
gc.freeze()
filled, times = preload.filled_memory(), []
for _ in range(9):
    ours, theirs = os.pipe()
    if not os.fork():
        preload.copy_pages(filled)
        attempt(job, Reporter(Order(job), len))
        os.write(theirs, b"x")
        sys.exit()
    os.read(ours, 1)
    began = time.perf_counter()
    os.wait()
    times.append(time.perf_counter() - began)
print(round(1000 * statistics.median(times)))
"""


def plain(folder, isolated):
    (folder.folder / "test_plain.py").write_text(PLAIN.replace("ISOLATED", str(isolated)))
    command = [sys.executable, "-m", "pytest", "-q", "test_plain.py"]
    subprocess.run(command, cwd=folder.folder, env=folder.env, check=True, capture_output=True)


def compare(framework):
    with project() as folder:
        small = {"model": "rmsprop-120", "framework": framework, "steps": 3, "validation_steps": 0}
        folder.matrix(small | {"seed": list(range(24)), "check": False})
        ways = {
            "no isolation": lambda: plain(folder, False),
            "fork": lambda: folder.run("--isolation=fork", tier=TIER),
        }
        if "spawn" in sys.argv:
            ways["spawn"] = lambda: folder.run("--isolation=spawn", tier=TIER)
        if importlib.util.find_spec("pytest_isolated"):
            ways["pytest-isolated"] = lambda: plain(folder, True)
        seconds = {}
        for name, way in ways.items():
            seconds[name] = each = timed(way)
            print(
                f"{framework}, {name}: {each:.1f} s, {each / seconds['no isolation']:.2f}x",
                flush=True,
            )
        command = [sys.executable, "-c", OWN_EXIT]
        own = subprocess.run(command, cwd=folder.folder, env=folder.env, capture_output=True).stdout
        added = 1000 * (seconds["fork"] - seconds["no isolation"]) / 24
        print(f"{framework}: fork adds {added:.0f} ms per case; the shutdown takes {int(own)} ms")


for name in FRAMEWORKS:
    compare(name)
