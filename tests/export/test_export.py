import ast
import getpass
import json
import platform
import re
import subprocess
import sys

import pytest

from repro.analysis.rates import exposure
from repro.cases import variables
from repro.cases.matrix import load_matrix
from repro.common.paths import PACKAGE
from repro.export.bug_report import Material, Scrubber, bug_report
from repro.export.script import head, long_script
from repro.export.trial import last_logged_call
from repro.records.journal import Stack
from repro.worker.job import Job
from tests.support.jobs import case
from tests.support.project import TINY, planted
from tests.support.runs import CRASH, attempt, write_run

SMALL = {"batch_size": 3, "units": 4, "seq_length": 12, "steps": 3, "seed": 5, "check": False}


def script(each, clean=str):
    return long_script(each, Stack(), clean)


@pytest.mark.parametrize("framework", ["tensorflow", "torch"])
def test_a_long_script_gives_the_suites_losses_and_errors_without_the_product(project, framework):
    project.matrix(SMALL | {"model": "rmsprop-120", "framework": framework})
    project.run()
    (ran,) = project.attempts()
    project.repro("export", ran["case"], "--run=results", "--long")
    hidden = "import runpy, sys; sys.modules['repro'] = None; runpy.run_path(sys.argv[1])"
    command = [sys.executable, "-c", hidden, project.folder / "export/reproduce.py"]
    out = subprocess.check_output(command, text=True, env=project.env)
    proved, finished = (
        json.loads(re.search(f"{name} (.*)", out)[1]) for name in ("Proved", "Finished")
    )
    assert proved["first_loss"] == pytest.approx(ran["first_loss"], rel=1e-6)
    assert finished["last_loss"] == pytest.approx(ran["last_loss"], rel=1e-6)
    assert finished["errors"].keys() == ran["errors"].keys()


def test_a_long_script_is_python_3_7_and_holds_the_workers_files_unchanged():
    tree = ast.parse(script(case(model="imdb", framework="torch")), feature_version=(3, 7))
    assigned = [node for node in tree.body if isinstance(node, ast.Assign)]
    files = {
        n.targets[0].slice.value: n.value.value
        for n in assigned
        if isinstance(n.targets[0], ast.Subscript)
    }
    assert "worker/check/reference.py" in files
    assert all(text == (PACKAGE / name).read_text() for name, text in files.items())


def test_variables_that_are_read_at_start_up_take_effect(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os._exit(7)")
    (path := tmp_path / "reproduce.py").write_text(
        script(case(**TINY, env={"PYTHONPATH": str(tmp_path)}))
    )
    assert subprocess.run([sys.executable, path]).returncode == 7


@pytest.mark.parametrize("matrix", ["reported", "field"])
def test_a_scripts_job_is_the_workers(matrix):
    for each in load_matrix(matrix, ["gpu"])[::20]:
        literal = script(each).partition("\nJOB = ")[2].partition("\nFILES")[0]
        assert Job.from_builtins(ast.literal_eval(literal)) == each.job.with_model(source="")


def test_a_library_path_keeps_its_meaning_and_loses_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/first-user")
    path = f"/home/first-user/lib:/opt/{getpass.getuser()}/lib:/home/shared/lib"
    text = head(case(**TINY, env={"LD_LIBRARY_PATH": path}), "torch", Stack(), Scrubber([]).clean)
    assert "first-user" not in text
    (tmp_path / "head.py").write_text(text + "print(os.environ['LD_LIBRARY_PATH'])")
    assert (
        subprocess.check_output([sys.executable, tmp_path / "head.py"], text=True).strip() == path
    )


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


def test_no_secret_reaches_the_report_and_common_logins_stay_words(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "inherited-value")
    monkeypatch.setenv("PWD", "/opt/job")
    monkeypatch.setattr(variables, "_own", variables._own.__wrapped__)  # read once in the product
    monkeypatch.setattr(getpass, "getuser", lambda: "nvidia")
    env = {"DB_PATH": "postgres://me:typed-value@db/x", "PYTHONPATH": "/home/first-user/lib"}
    model = case(**TINY, env=env)
    crash = attempt(model.id, tail="inherited-value on NVIDIA A100 in /opt/job", **CRASH)
    report = bug_report(Material(model, [crash], exposure([crash]), model, script(model)))
    assert "*************** on NVIDIA A100 in /opt/job" in report
    assert not any(text in report for text in ("typed-value", "first-user"))


def test_the_logged_call_is_the_last_that_computes_with_its_arguments():
    def call(name, size):
        return f"I! CuDNN (v9 1) function {name}() called:\ni!     hiddenSize: val={size};"

    calls = [call("cudnnRNNForward", 1), call("cudnnRNNBackwardData_v8", 2)]
    log = "\n\n".join([*calls, call("cudnnSetRNNDescriptor_v8", 3), call("cudnnDestroy", 4)])
    assert last_logged_call(log) == calls[1]


def test_a_step_that_is_wrong_now_and_then_exports_as_a_short_script(project):
    project.matrix(TINY | {"env": planted("now-and-then"), "steps": 30})
    assert "first differ at step 4 and step 19" in project.run(code=1)
    assert "in 3 of 3 attempts" in project.repro("export", "--run=results")
    script = project.folder / "export/reproduce.py"
    assert script.read_text().count("\n") <= 60
    script.write_text(script.read_text().replace("now-and-then", "none"))
    subprocess.run([sys.executable, script], check=True, capture_output=True)
