"""Training steps against a bare script: `python -m benchmarks.throughput [gpu] [FRAMEWORK]`.

The bare script is the exported one, with a clock in place of its printing.
"""

import bisect
import json
import os
import signal
import statistics
import subprocess
import time
from itertools import pairwise

import psutil

from benchmarks.common import FRAMEWORKS, TIER, clocked_script, project, timed
from repro.isolation.supervisor import pump
from repro.stacks.environment import Environments
from repro.worker.channel import Channel
from repro.worker.protocol import CHANNEL_VARIABLE, Order
from repro.worker.training.reporter import Reporter
from tests.support.project import wait_for


def bare_command(folder, framework, sizes):
    script = clocked_script(folder, framework, sizes)
    return [Environments({}).named(framework).interpreter, "-c", script]


def in_turn(folder, framework, sizes):
    """By the clock, over the same stretches of steps. It needs a quiet machine."""

    def pace(times):
        return statistics.median((times[b] - times[a]) / (b - a) for a, b in pairwise(times))

    command = bare_command(folder, framework, sizes)
    folder.run(tier=TIER)
    bare = subprocess.run(command, env=folder.env, capture_output=True, check=True).stdout
    clock = json.loads(bare.splitlines()[-1])
    suite = {step: seconds for step, seconds, *_ in folder.attempts()[0]["samples"][1:]}
    return pace({step: clock[step - 1] for step in suite}) / pace(suite)


def at_once(folder, framework, sizes):
    """By processor time, on one shared core, so that whatever else slows one slows both."""
    core = {min(os.sched_getaffinity(0))}
    pinned = {"preexec_fn": lambda: os.sched_setaffinity(0, core), "start_new_session": True}
    command = bare_command(folder, framework, sizes | {"steps": 10**7})
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    bare = psutil.Popen(command, env=folder.env, **quiet, **pinned)
    suite = folder.start_run(**pinned)

    def reading():
        stale = folder.checkpoints()
        (steps,) = wait_for(lambda: (fresh := folder.checkpoints()) != stale and fresh)
        return time.perf_counter(), steps, *(sum(p.cpu_times()[:2]) for p in (bare, worker))

    try:
        wait_for(lambda: any(steps > 50 for steps in folder.checkpoints()))
        worker = psutil.Process(suite.pid).children(recursive=True)[-1]
        first = reading()
        time.sleep(15)
        last = reading()
    finally:
        for process in (bare, suite):
            process.send_signal(signal.SIGINT)
    suite.communicate()
    clock = json.loads(bare.communicate()[0].splitlines()[-1])
    assert clock[0] < first[0], "the bare script started too late"
    bare_steps = bisect.bisect(clock, last[0]) - bisect.bisect(clock, first[0])
    _, steps, bare_seconds, seconds = (b - a for a, b in zip(first, last, strict=True))
    return bare_seconds / bare_steps / (seconds / steps)


def compare(framework, label, sizes):
    measure, rounds = (in_turn, 7) if TIER == "gpu" else (at_once, 3)
    ratios = []
    for _ in range(rounds):
        with project() as folder:
            ratios.append(measure(folder, framework, sizes))
    spread = f"rounds: {min(ratios):.1%} to {max(ratios):.1%}"
    print(f"{framework}, {label}: {statistics.median(ratios):.1%} ({spread})", flush=True)


def reporting():
    """What the suite adds to a step, timed by itself, since rounds differ by more than that."""
    read, written = os.pipe()
    if not os.fork():
        os.close(written)
        pump(read, len)
        os._exit(0)
    os.environ[CHANNEL_VARIABLE] = str(written)
    reporter, costs = Reporter(Order(None), Channel().write), []
    for _ in range(10_000):
        until = time.perf_counter() + 0.001
        while time.perf_counter() < until:
            pass
        costs.append(timed(lambda: reporter.step(0.5)) * 1e6)
    os.close(written)
    print(
        f"reporting: {statistics.median(costs):.0f} us per step, mean {statistics.mean(costs):.0f}"
    )


reporting()
for name in FRAMEWORKS:
    compare(name, "lstm-256", {})
    compare(name, "tiny steps", {"batch_size": 2, "units": 4, "seq_length": 2, "steps": 3000})
