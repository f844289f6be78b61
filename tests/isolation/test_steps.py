import os
import sys
import time

import pytest

from repro.cases.case import Limits
from repro.isolation.spawning import spawn
from repro.isolation.steps import CommandProgress
from repro.isolation.supervisor import supervise

EPOCH = "".join(f"\r{step}/31 [===]" for step in range(1, 32)) + "\r31/31 done\n"


def steps(pattern, text, piece):
    progress = CommandProgress(pattern)
    for start in range(0, len(text), piece):
        progress.take_output(text[start : start + piece].encode())
    return progress.told.steps


@pytest.mark.parametrize("piece", [1, 7, 10**6])
@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"(\d+)/31", EPOCH * 3, 93),
        (r"(\d+)/\d+", "".join(f"Epoch {n}/3\n{EPOCH}" for n in (1, 2, 3)), 93),
        (r"step (\d+)", "step 100\nstep 99\nstep 101\nstep 100\n", 101),  # two ranks
        (r"step (\d+)", "step 8\nstep 9\nbest was step 2\n", 9),
        (r"(?<=step )([\d,]+)(?! of)", "step 27,255\n", 27_255),
    ],
)
def test_steps_add_up_over_epochs_and_no_further(pattern, text, expected, piece):
    assert steps(pattern, text, piece) == expected


@pytest.mark.parametrize(
    ("pattern", "line"),
    [
        (r"(?:\w+ ?)+step (\d+)", "'word ' * 12 + 'x' * 40 + ' step'"),
        (r".*step (\d+)", "'x' * 10**6"),
        (r"(a*)*step (\d+)", "'a' * 5000 + 'step '"),
    ],
)
def test_no_pattern_stops_the_timers(pattern, line):
    code = f"import time; print({line}, flush=True); time.sleep(600)"
    process, ticks = spawn([sys.executable, "-c", code], os.environ, has_events=False), []
    limits = Limits(total=1, startup=None, stall=None, check=0)
    ending = supervise(process, CommandProgress(pattern), limits, lambda: ticks.append(time.time()))
    assert ending.timeout.limit == "total"
    assert len(ticks) > 3
