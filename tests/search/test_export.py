import ast
import getpass
import os
import platform
import subprocess
import sys

import pytest

from repro.cases.matrix import load_matrix, shipped_models
from repro.export.script import script
from tests.support.jobs import case
from tests.support.project import TINY
from tests.support.runs import CRASH, attempt, write_run

SMALL = {"batch_size": 3, "units": 4, "seq_length": 12, "steps": 2, "seed": 5, "check": False}
# One interpreter for all the scripts of a framework, since importing it is most of their time.
RUN_EACH = "import runpy, sys\nfor path in sys.argv[1:]: runpy.run_path(path)"


@pytest.mark.parametrize("framework", ["tensorflow", "torch"])
def test_every_models_script_gives_the_suites_first_loss(project, framework):
    common = SMALL | {"framework": framework, "validation_steps": 1}
    project.matrix(
        common | {"model": list(shipped_models())},
        common | {"model": "imdb", "mask": "right", "logits": True, "read_loss": False},
        common | {"model": "stacked", "mask": "right", "cell": "gru", "cudnn": False, "depth": 2},
        common | {"model": "rmsprop-120", "precision": "bfloat16", "cell": "rnn"},
    )
    project.run()
    paths = []
    for number, each in enumerate(load_matrix(str(project.folder / "m.toml"), ["cpu"])):
        paths.append(project.folder / f"script{number}.py")
        paths[-1].write_text(text := script(each))
        imported = {
            line.split()[1].split(".")[0] for line in text.splitlines() if "import " in line
        }
        assert imported == {"numpy", framework}
        assert len(text.splitlines()) < 120
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    out = subprocess.check_output([sys.executable, "-c", RUN_EACH, *paths], text=True, env=env)
    losses = [
        float(line.split()[-1]) for line in out.splitlines() if line.startswith("step 1 loss")
    ]
    assert losses == pytest.approx([each["first_loss"] for each in project.attempts()], rel=1e-6)


def test_variables_that_are_read_at_start_up_take_effect(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os._exit(7)")
    (path := tmp_path / "reproduce.py").write_text(
        script(case(**TINY, env={"PYTHONPATH": str(tmp_path)}))
    )
    assert subprocess.run([sys.executable, path]).returncode == 7


@pytest.mark.parametrize("matrix", ["reported", "field"])
def test_every_gpu_case_exports_as_valid_python(matrix):
    for each in load_matrix(matrix, ["gpu"]):
        assert ast.parse(script(each)).body


def test_users_text_stays_text_in_the_script():
    text = "\"'''); import this #"
    tree = ast.parse(
        script(case(model="imdb", framework="torch", name=text, env={text: f"{text}\n"}))
    )
    strings = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    assert f"{text}\n" in strings
    assert all(
        node.names[0].name != "this" for node in ast.walk(tree) if isinstance(node, ast.Import)
    )


def test_the_bug_report_has_the_facts_and_no_names(project):
    soak = case(model="stacked", framework="torch", tier="gpu", env={"DATA": "/home/first-user/x"})
    names = ["first-user", "Second User", "gpu-box", getpass.getuser(), platform.node()]
    tail = "/home/{}/a.py C:\\Users\\{}\\b.py on {} by {}@{}".format(*names)
    crash = attempt(
        soak.id, steps=27_254, tail=tail, evidence=["unspecified launch failure"], **CRASH
    )
    write_run(project.folder / "results", [soak], [crash])
    (project.folder / "versions").write_text("431.86\n441.66")
    project.repro("bisect", "start", "versions")
    project.repro("bisect", "record", "441.66", "--failed=9")
    project.repro("bisect", "record", "431.86", "--passed=9")
    project.repro("export", "--run=results", "--bisect=bisect")
    report = (project.folder / "export/bug-report.md").read_text()
    facts = [
        "driver 550.54",
        "unspecified launch",
        "1 failure in 27,255 steps",
        "bad version is 441.66",
    ]
    assert all(fact in report for fact in facts)
    assert "/home/USER/a.py C:\\Users\\USER\\b.py on HOST by USER@HOST" in report
    assert "first-user" not in (project.folder / "export/reproduce.py").read_text()
    project.repro("export", "--run=results", code=4)
