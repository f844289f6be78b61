"""Steps a second against a bare script: `python -m benchmarks.throughput [gpu] [FRAMEWORK]`.

The bare script is the exported one, with a clock in place of its printing. Rounds alternate,
and each gives its median step.
"""

import os
import statistics
import subprocess
import time

from benchmarks.common import FRAMEWORKS, TIER, clocked_script, project, timed
from repro.isolation.supervisor import pump
from repro.stacks.environment import Environments
from repro.worker.channel import Channel
from repro.worker.protocol import CHANNEL_VARIABLE, Order
from repro.worker.supervised import SupervisedReporter


def compare(framework, label, sizes):
    with project() as folder:
        command = [
            Environments({}).named(framework).interpreter,
            "-c",
            clocked_script(folder, framework, sizes),
        ]
        ratios = []
        for _ in range(7):
            folder.run(tier=TIER)
            bare = subprocess.run(command, env=folder.env, capture_output=True, check=True).stdout
            ratios.append(float(bare.split()[-1]) / folder.attempts()[0]["step_seconds"])
    spread = f"{min(ratios):.0%} to {max(ratios):.0%}"
    print(f"{framework}, {label}: {statistics.median(ratios):.1%} of the bare script ({spread})")


def reporting():
    """What the suite adds to a step, timed by itself, since rounds differ by more than that."""
    read, written = os.pipe()
    if not os.fork():
        os.close(written)
        pump(read, len)
        os._exit(0)
    os.environ[CHANNEL_VARIABLE] = str(written)
    reporter, costs = SupervisedReporter(Channel(), Order(None, {})), []
    for _ in range(10_000):
        until = time.perf_counter() + 0.001
        while time.perf_counter() < until:
            pass
        costs.append(timed(lambda: reporter.step(0.5)) * 1e6)
    os.close(written)
    print(f"reporting: {statistics.median(costs):.0f} us a step, mean {statistics.mean(costs):.0f}")


reporting()
for name in FRAMEWORKS:
    compare(name, "lstm-256", {})
    compare(name, "tiny steps", {"batch_size": 2, "units": 4, "seq_length": 2, "steps": 3000})
