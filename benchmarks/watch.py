"""What watching costs: `python -m benchmarks.watch [gpu] [FRAMEWORK]`.

The program is the exported `lstm-256`, with a clock in place of its printing. Rounds alternate,
and each gives its median step.
"""

import re
import statistics
import subprocess

from benchmarks.common import FRAMEWORKS, TIER, clocked_script, project
from repro.stacks.environment import Environments


def compare(framework):
    with project() as folder:
        (folder.folder / "train.py").write_text(clocked_script(folder, framework))
        command, ratios = [Environments({}).named(framework).interpreter, "train.py"], []
        for _ in range(9):
            watched = folder.repro("watch", "-m", TIER, "--", *command)
            bare = subprocess.check_output(command, cwd=folder.folder, env=folder.env, text=True)
            ratios.append(step(watched) / step(bare) - 1)
        assert folder.attempts()[0]["steps"] == 300
    spread = f"{min(ratios):+.1%} to {max(ratios):+.1%}"
    print(f"{framework}: a watched step takes {statistics.median(ratios):+.1%} (rounds: {spread})")


def step(output):
    return float(re.search(r"median step (\S+)", output)[1])


for name in FRAMEWORKS:
    compare(name)
