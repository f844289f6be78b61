"""Steps a second against a bare script: `python -m benchmarks.throughput [gpu] [FRAMEWORK]`.

The bare script is the exported one, with a clock in place of its printing. Rounds alternate,
and each gives its median step.
"""

import statistics
import subprocess

from benchmarks.common import FRAMEWORKS, TIER, project
from repro.cases.matrix import load_matrix
from repro.export.script import script
from repro.stacks.environment import Environments

CLOCK = """
import atexit, os, statistics, sys, time
times = []
def print(*_, **__): times.append(time.perf_counter())
gaps = lambda: [b - a for a, b in zip(times[30:], times[31:])]
atexit.register(lambda: sys.stdout.write(str(statistics.median(gaps()))))
"""


def compare(framework):
    with project() as folder:
        folder.matrix({"model": "lstm-256", "framework": framework, "steps": 300, "check": False})
        (case,) = load_matrix(str(folder.folder / "m.toml"), [TIER])
        command = [
            Environments({}).named(framework).interpreter,
            "-c",
            script(case).replace("\nimport os\n", CLOCK, 1),
        ]
        ratios = []
        for _ in range(7):
            folder.run(tier=TIER)
            bare = subprocess.run(command, env=folder.env, capture_output=True, check=True).stdout
            ratios.append(float(bare) / folder.attempts()[0]["step_seconds"])
    spread = f"{min(ratios):.0%} to {max(ratios):.0%}"
    print(f"{framework}: {statistics.median(ratios):.1%} of the bare script (rounds: {spread})")


for name in FRAMEWORKS:
    compare(name)
