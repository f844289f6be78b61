"""Steps a second against a bare script: `python -m benchmarks.throughput [gpu] [FRAMEWORK]`.

The bare script is the exported one, with a clock in place of its printing. Rounds alternate,
and each gives its median step.
"""

import statistics
import subprocess

from benchmarks.common import FRAMEWORKS, TIER, clocked_script, project
from repro.stacks.environment import Environments


def compare(framework):
    with project() as folder:
        command = [
            Environments({}).named(framework).interpreter,
            "-c",
            clocked_script(folder, framework),
        ]
        ratios = []
        for _ in range(7):
            folder.run(tier=TIER)
            bare = subprocess.run(command, env=folder.env, capture_output=True, check=True).stdout
            ratios.append(float(bare.split()[-1]) / folder.attempts()[0]["step_seconds"])
    spread = f"{min(ratios):.0%} to {max(ratios):.0%}"
    print(f"{framework}: {statistics.median(ratios):.1%} of the bare script (rounds: {spread})")


for name in FRAMEWORKS:
    compare(name)
