"""Whole searches, from a failing program to its bug report. Each takes a minute or more."""

import signal
import subprocess
import sys

import numpy as np

from tests.support.project import TINY, planted, python
from tests.watch.test_capture import fails_only_with_the_fault, files, with_a_fault
from tests.watch.test_watch import FAULT


def test_a_fault_that_needs_one_value_is_replayed_cut_down_and_exported(project):
    with_a_fault(project, "torch")
    result = project.json("triage", "--run=results", "--no-download")
    failed = {each["on"]: each["failures"] > 0 for each in result["unchanged"]}
    assert failed == {"captured": True, "rebuilt": False}
    assert result["conclusion"]["blame"] == "framework"
    assert project.json("shrink", "--run=results")["window"] == {"rows": [1], "time_steps": [0]}
    assert "export again with --with-data" in project.repro("export", "--run=shrink", "--out=o")
    assert not list(project.folder.glob("o/**/*.npz"))
    out = project.repro("export", "--run=shrink", "--with-data")
    assert "The captured call fails as the program did" in out
    assert (project.folder / "last.pt").read_text() == "x"
    assert len(files(project)) == 1
    script = project.folder / "export/reproduce.py"
    assert script.read_text().count("\n") <= 60
    assert np.load(script.with_name("call.npz"))["x"].shape == (1, 1, 2)
    assert fails_only_with_the_fault(project, script)


def test_shrink_and_export_take_a_watched_run(project):
    code = "import torch; torch.manual_seed(0); torch.nn.LSTM(2, 1)(torch.ones(1, 9, 2))"
    (project.folder / "fault").mkdir()
    (project.folder / "fault/sitecustomize.py").write_text(FAULT)
    project.matrix(
        python("job", code, watch=True, env={"PYTHONPATH": str(project.folder / "fault")})
    )
    project.run(code=1)
    out = project.repro("shrink", "--run=results")
    assert "the rebuilt case fails as the program did" in out
    assert "smallest-torch-b7-u1-t1-s1-" in project.run("--matrix=shrink/smallest.toml", code=1)
    project.run(code=1)
    project.repro("export", "--run=shrink", "--out=small", "--budget=0.000001s")
    report = (project.folder / "small/bug-report.md").read_text()
    assert "(batch 7, length 1, units 1) crashes" in report
    assert "WAS NOT TRIED" in report
    assert "fails as the program did" in project.repro("export", "--run=results")
    script = subprocess.run(
        [sys.executable, project.folder / "export/reproduce.py"], capture_output=True
    )
    assert script.returncode == -signal.SIGABRT


def test_the_long_script_is_written_if_only_it_fails(project):
    project.matrix(TINY | {"env": planted("only-in-the-suites-code"), "check": False})
    project.run(code=1)
    assert "fails as the case did" in project.repro("export", "--run=results")
    assert "JOB = " in (project.folder / "export/reproduce.py").read_text()
