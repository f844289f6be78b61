import random
import re
import sys

import pytest

from repro.search.shrink import Shrinker, Size
from tests.support.project import TINY, planted

START = Size(depth=4, seq_length=100_000, batch_size=256, units=512, steps=1000)


def shrunk(fails, chance, seed):
    draw = random.Random(seed).random
    shrinker = Shrinker(START, lambda size: 0 if fails(size) and draw() < chance else None)
    shrinker.shrink()
    return shrinker


@pytest.mark.parametrize("chance", [1, 0.5])
def test_it_finds_a_length_limit(chance):
    found = [shrunk(lambda s: s.seq_length >= 65_536, chance, seed).smallest for seed in range(200)]
    assert found.count(Size(1, 65_536, 1, 1, 1)) >= 198


@pytest.mark.parametrize("chance", [1, 0.5])
def test_it_finds_the_edge_of_a_product(chance):
    def fails(size):
        return size.batch_size * size.units > 5000

    sizes = [shrunk(fails, chance, seed).smallest for seed in range(200)]
    assert all(map(fails, sizes))
    edges = [max((s.batch_size - 1) * s.units, s.batch_size * (s.units - 1)) <= 5000 for s in sizes]
    assert sum(edges) >= 198


def test_a_case_that_never_fails_is_not_shrunk():
    shrinker = shrunk(lambda _: False, 1, 0)
    assert (shrinker.reproduced, shrinker.smallest) == (False, START)


def test_a_real_shrink_resumes_and_keeps_to_its_signature(project):
    project.matrix(TINY | {"seq_length": 9, "env": planted("length-7"), "check": False})
    project.run(code=1)
    project.finish(project.start("shrink", "--run=results", "--budget=0.000001s"), 1)
    assert "the time budget ran out" in project.stderr
    result = project.json("shrink", "--run=results")
    assert result["smallest"] == Size(1, 7, 1, 1, 1)._asdict()

    logs = sorted(project.folder.glob("shrink/runs/*/logs/*"))
    assert project.json("shrink", "--run=results") == result
    assert sorted(project.folder.glob("shrink/runs/*/logs/*")) == logs
    for source in ("results", "shrink"):  # either way, the report has the shrink's attempts
        project.repro("export", f"--run={source}", f"--out=of-{source}", "--budget=0.000001s")
        report = (project.folder / f"of-{source}/bug-report.md").read_text().replace("\\", "")
        assert re.search(r"seq_length 6 passes \(\d+ attempts\) and 7 fails", report)
        assert int(re.search(r"often:\*\* (\d+) failures", report)[1]) > 4
    assert "(SIGABRT)" in project.run("--matrix=shrink/smallest.toml", code=1)
    assert not (project.folder / ".pytest_cache").exists()


def test_attempts_of_another_interpreter_are_not_reused(project):
    smallest = {"batch_size": 1, "units": 1, "seq_length": 1, "steps": 1}
    project.matrix(TINY | smallest)
    for name, code in [("broken", 3), ("mended", 0)]:
        script = f'case "$*" in *survey*) exec {sys.executable} "$@";; esac; exit {code}'
        (project.folder / name).write_text(f"#!/bin/sh\n{script}")
        (project.folder / name).chmod(0o755)
    project.run("--python=torch=./broken", code=1)
    assert project.json("shrink", "--run=results", "--python=torch=./broken")["reproduced"]
    assert not project.json("shrink", "--run=results", "--python=torch=./mended", code=1)[
        "reproduced"
    ]
