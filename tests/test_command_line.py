import os
import subprocess
import sys

import pytest

from repro.cli import _GROUPS, app
from tests.support.project import python


def test_help_is_grouped_whole_and_short(project):
    names = {command.callback.__name__ for command in app.registered_commands} | {"bisect"}
    assert names == {name for group in _GROUPS.values() for name in group}
    assert "My program crashes\n  watch " in project.repro("--help")
    assert project.repro("--version").startswith("cudnn-rnn-repro 0.")
    own = project.repro("run", "--help")
    assert ("--matrix" in own, "--doctest" in own) == (True, False)


@pytest.mark.parametrize(
    "command", [["explain", "m.toml"], ["explain", "m.toml", "--json"], ["run", "--matrix=m.toml"]]
)
def test_a_closed_pipe_gives_no_traceback_and_no_success(project, command):
    project.matrix(python("job", "exit(1)"))
    read, written = os.pipe()
    os.close(read)
    done = subprocess.run(
        [sys.executable, "-m", "repro", *command],
        cwd=project.folder,
        env=project.env,
        stdout=written,
        stderr=subprocess.PIPE,
        text=True,
    )
    os.close(written)
    assert (done.returncode > 0, done.stderr) == (True, "")


def test_failures_and_refusals_end_with_a_command(project):
    project.matrix(python("job", "exit(1)"))
    out = project.run(code=1)
    assert "configfile" not in out
    assert "next: repro triage job-cpu --run results/" in out
    for command in (
        ["report", "none"],
        ["run", "--matrix=none"],
        ["bisect", "next"],
        ["explain", "x"],
    ):
        project.repro(*command, code=4)
        assert "repro " in project.stderr.strip().splitlines()[-1]
