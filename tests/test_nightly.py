"""nightly.yml's own scripts, on stored runs and with a `gh` that copies folders."""

import re
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.analysis.test_gate import A, passed
from tests.support.project import ROOT
from tests.support.runs import write_run

WORKFLOW = (ROOT / ".github/workflows/nightly.yml").read_text()
ON_GPU = replace(A, tier="gpu")
KNOWN = {"outcome": "wrong-result", "cause": "unknown", "explained_by": ["mask-dropped"]}


def step(project, name, **env):
    script = re.search(rf"name: {name}.*?run: \|\n((?: {{10}}[^\n]*\n)+)", WORKFLOW, re.S)[1]
    path = f"{project.folder}:{Path(sys.executable).parent}:{project.env['PATH']}"
    command = ["bash", "-eo", "pipefail", "-c", textwrap.dedent(script)]
    return subprocess.run(command, cwd=project.folder, env=project.env | env | {"PATH": path})


@pytest.mark.skipif(not shutil.which("jq"), reason="it needs jq")
def test_after_its_first_night_a_machine_is_red_only_for_news(project):
    history = project.folder / "home/history"
    (gh := project.folder / "gh").write_text(
        f'#!/bin/sh\n[ $5 = box-one ] && cp -r {history}/* "$7"'
    )
    gh.chmod(0o755)

    def night(number, boxes='["one"]', matrices=("features", "laws", "nightly"), **fields):
        tonight = history / f"20200101-00000{number}"
        for offset, matrix in enumerate(matrices):
            made = [passed(ON_GPU, host="one", **fields)]
            write_run(
                tonight, [ON_GPU], made, time.time() - 99 + 9 * number + offset, matrix=matrix
            )
        assert not step(
            project, "Accept the", HISTORY=str(history), TONIGHT=str(tonight)
        ).returncode
        env = {
            "BOXES": boxes,
            "MATRIX": "nightly",
            "MORE": "versions = {driver = '550'}",
            "GITHUB_RUN_ID": "1",
        }
        return step(project, "Merge and gate", GITHUB_STEP_SUMMARY="summary", **env).returncode

    assert night(1, matrices=["features", "nightly"], **KNOWN) == 5  # the laws never ran
    assert night(2, **KNOWN) == 0
    assert night(3, '["one", "two"]') == 5
    assert night(4, **KNOWN | {"explained_by": ["backward-mask"]}) == 1
