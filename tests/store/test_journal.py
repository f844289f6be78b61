import importlib.metadata
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from repro.analysis.verdict import verdict
from repro.cases.matrix import load_matrix
from repro.search.selection import select
from repro.store.finding import load_latest
from repro.store.run import load_run
from tests.support.jobs import case
from tests.support.runs import CRASH, attempt, write_run

SOAK = case(model="stacked", framework="torch", steps=81_000, tier="gpu")
VERSION_1 = Path(__file__).with_name("version-1")


def test_an_empty_journal_does_not_leave_the_last_pass_as_the_latest(project):
    for started in (1.7e9, 1.71e9):
        last = write_run(project.folder / "results", [SOAK], [attempt(SOAK.id)], started)
    (last / "journal.jsonl").write_bytes(b"")
    project.repro("report", "results", code=4)
    assert "this run recorded nothing" in project.stderr


def test_pruning_keeps_every_record(project):
    runs = [
        write_run(project.folder / "results", [SOAK], [attempt(SOAK.id, **CRASH)]) for _ in "abc"
    ]
    before = project.attempts(runs[0])
    assert "deleted 2 logs" in project.repro("prune", "results", "--keep=1")
    assert [len(list(run.glob("logs/*"))) for run in runs] == [0, 0, 1]
    assert project.attempts(runs[0]) == [each | {"log": None} for each in before]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace('"planned"', '"plan'), "line 2 is damaged"),
        (lambda text: text.replace('"version":1', '"version":2'), "needs a newer"),
    ],
)
def test_a_journal_that_cannot_be_trusted_is_refused(project, damage, message):
    journal = write_run(project.folder / "results", [SOAK], [attempt(SOAK.id)]) / "journal.jsonl"
    journal.write_text(damage(journal.read_text()))
    project.repro("report", "results", code=4)
    assert message in project.stderr


def test_no_prefix_of_a_journal_reads_as_a_pass(tmp_path):
    journal = write_run(tmp_path, [SOAK], [attempt(SOAK.id)]) / "journal.jsonl"
    whole = journal.read_bytes()
    assert verdict(load_latest(tmp_path)).exit_code == 0
    for length in range(whole.index(b"\n") + 1, len(whole), 13):
        journal.write_bytes(whole[:length] + b"\0" * 5)
        assert verdict(load_latest(tmp_path)).exit_code == 1


def test_what_format_version_1_stored_still_opens(project):
    shutil.copytree(VERSION_1, project.folder, dirs_exist_ok=True)
    passed, crashed = project.attempts()
    assert (passed["outcome"], passed["proof"]["device"], passed["steps"]) == ("passed", "cpu", 5)
    assert (crashed["outcome"], crashed["ending"], crashed["steps"]) == ("crashed", "SIGABRT", 3)
    assert project.json("bisect", "status")["versions"][2]["failed"] == 1


def test_a_version_1_shrink_resumes_with_its_own_attempts(project):
    shutil.copytree(VERSION_1, project.folder, dirs_exist_ok=True)
    (journal,) = project.folder.glob("shrink/runs/*/journal.jsonl")
    here = {"Linux 6.1": f"Linux {platform.release()}", "3.11.7": platform.python_version()}
    for then, now in (here | {"2.13.0+cpu": importlib.metadata.version("torch")}).items():
        journal.write_text(journal.read_text().replace(then, now))
    (before,) = load_matrix(str(project.folder / "shrink/smallest.toml"), ["cpu"])
    result = project.json(
        "shrink", "rmsprop-120-torch-b1-u1-t2-s1-cpu", "--matrix=shrink/matrix.toml"
    )
    assert (result["finished"], result["attempts"]) == (True, 6)
    assert not list(project.folder.glob("shrink/runs/*/logs/*"))
    assert load_matrix(str(project.folder / "shrink/smallest.toml"), ["cpu"]) == [before]


def test_a_version_1_baseline_with_a_secret_still_matches_and_keeps_it(project):
    shutil.copytree(VERSION_1, project.folder, dirs_exist_ok=True)
    assert "1 xfailed" in project.run("--matrix=secret/matrix.toml", "--baseline=secret")
    assert project.json("compare", "secret", "results")["cases"][0]["change"] == "unchanged"
    assert "hunter2" not in project.repro("report", "secret", "--json")


def test_an_end_with_a_hole_in_it_leaves_the_attempt_lost(tmp_path):
    job = case(name="job", command=["x"])
    journal = write_run(tmp_path, [job], [attempt(job.id)]) / "journal.jsonl"
    *lines, end, _ = journal.read_bytes().splitlines(keepends=True)
    journal.write_bytes(b"".join([*lines, end[:-40], b"\0" * 30, b"}}\n"]))
    assert [each.outcome for each in load_run([journal.parent]).attempts] == ["lost"]


def test_a_watched_run_and_its_triage_from_commit_5cad59f_open_whole(project):
    run = shutil.copytree(next(VERSION_1.glob("triage/*")), project.folder / "results/run")
    (watched,) = project.attempts(run)
    assert (watched["ending"], watched["last_call"]["cell"]) == ("SIGABRT", "gru")
    project.repro("report", run, "--html=page.html")
    assert "deterministic = true" in (project.folder / "page.html").read_text()
    project.repro("export", f"--run={run}", "--budget=0.000001s")
    assert "deterministic = true" in (project.folder / "export/bug-report.md").read_text()


def test_a_stored_case_is_todays_case_though_options_were_added_since(project):
    shutil.copytree(VERSION_1, project.folder, dirs_exist_ok=True)
    stored = load_latest(project.folder / "models")
    assert "go_backwards" not in next(project.folder.glob("models/*/journal.jsonl")).read_text()
    for today in load_matrix(str(project.folder / "models/matrix.toml"), ["cpu"]):
        assert (today.job, today.work) == (stored.cases[today.id].job, stored.cases[today.id].work)
    assert [attempt.outcome for attempt in stored.attempts] == ["passed", "wrong-result"]
    assert "NO-GO" in project.repro("report", "models", "--gate", code=1)


def test_a_capture_from_commit_e52e8b0_is_replayed(project):
    run = shutil.copytree(next(VERSION_1.glob("captured/*")), project.folder / "results/run")
    _, *arguments = select(None, run, None).captured.case().job.arguments
    assert "nn.GRU(2, 3" in " ".join(arguments)
    subprocess.run([sys.executable, *arguments], check=True)


def test_older_steps_count_only_against_crashes(project):
    shutil.copytree(VERSION_1, project.folder, dirs_exist_ok=True)
    gate = project.json("report", "models", "--gate", "--bound=10", code=1)["gate"]
    lacking = gate["objections"][-1]
    assert (lacking["ground"], lacking["missing_steps"]) == ("too few steps", 29)
    assert "count only against crashes: 60 steps" in " ".join(gate["caveats"])
    assert [each["property"] for each in project.attempts("models")[1]["broken"]] == ["padding"]
