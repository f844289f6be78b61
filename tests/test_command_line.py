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
    assert project.repro("run", "--version") == project.repro("--version")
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


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(("where", "code"), [("", 141), (">/dev/full", 4), (">&-", 0)])
def test_output_that_cannot_be_written_is_no_verdict(project, unbuffered, where, code):
    read, written = os.pipe()
    os.close(read)
    done = subprocess.run(
        f"{sys.executable} -m repro --version {where}",
        shell=True,
        env=project.env | {"PYTHONUNBUFFERED": unbuffered},
        stdout=written,
        stderr=subprocess.PIPE,
        text=True,
    )
    os.close(written)
    said = "error: system: No space left on device. Next: repro --help\n" * (code == 4)
    assert (done.returncode, done.stderr) == (code, said)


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
