"""The gate's two rules and its target, through the real commands."""

import os
import shlex
import sys
import time
import tomllib

import pytest

from tests.analysis.test_gate import A, B, decide, passed
from tests.support.project import python
from tests.support.runs import CRASH, write_run

GATE = "report", "results", "--gate"
STEPS = "for step in range(1, 41): print('step', step)"


def settle(project, *options):
    """Run the command that the first objection gives."""
    gate = project.json(*GATE, *options, code=5)["gate"]
    project.repro(*shlex.split(gate["objections"][0]["next"])[1:])
    project.repro(*GATE, *options)
    return gate["headline"]


def test_a_subset_is_no_go_and_the_refusal_gives_the_command(project):
    project.matrix(python("first", ""), python("second", "pass"))
    project.run("-k", "first")
    assert "second-cpu: it has not run" in settle(project)


def test_a_trial_and_another_file_of_that_name_lift_nothing(project):
    (project.folder / "team").mkdir()
    crashes = python("job", "import os\nif 'CUDA_LAUNCH_BLOCKING' not in os.environ: os.abort()")
    project.matrix(crashes, name="team/m.toml")
    project.matrix(python("job", ""))
    project.repro("run", "-m", "cpu", "--matrix=team/m.toml", code=1)
    project.run()
    project.env["CUDA_LAUNCH_BLOCKING"] = "1"
    project.repro("run", "-m", "cpu", "--matrix=team/m.toml")
    out = project.repro(*GATE, code=1)
    assert "A trial, which lifts nothing" in out
    assert "repro triage job-cpu" in out


def test_steps_count_for_the_program_as_it_was(project):
    (project.folder / "helper.py").write_text("SIZE = 1")
    (project.folder / "train.py").write_text(f"import helper\n{STEPS}")
    project.matrix(
        {"name": "job", "command": [sys.executable, "train.py"], "progress": r"step (\d+)"}
    )
    project.run()
    project.repro(*GATE, "--bound=10")
    (project.folder / "helper.py").write_text("SIZE = 2")
    assert "more steps" in settle(project, "--bound=10")


@pytest.mark.parametrize(
    "code", ["print('we stop at step 100000')", "for i in range(5): print('step', 100000 + i)"]
)
def test_steps_that_were_not_seen_do_not_count(project, code):
    project.matrix(python("job", code, progress=r"step (\d+)"))
    project.run()
    project.repro(*GATE, "--bound=10", code=5)


@pytest.mark.parametrize(
    ("mistake", "lifted"),
    [("undefined", True), ("raise OSError(28, os.strerror(28))", True), ("os.abort()", False)],
)
def test_only_a_mishap_is_lifted_by_a_later_pass(project, mistake, lifted):
    project.matrix(python("job", f"import os\nif not os.path.exists('mended'): {mistake}"))
    project.run(code=1)
    project.repro(*GATE, code=1)
    (project.folder / "mended").touch()
    project.run()
    project.repro(*GATE, code=0 if lifted else 1)


def test_a_flaky_case_of_the_baseline_may_pass_for_once(tmp_path):
    first = passed(**CRASH)
    write_run(tmp_path, [A], [first])
    write_run(tmp_path, [A], [passed(baseline=[first.signature])])
    assert decide(tmp_path).exit_code == 0


def test_a_target_is_written_from_the_runs_and_holds_later_ones_to_them(project):
    fleet, now = project.folder / "fleet", time.time()
    for host in ("one", "two"):
        big = passed(B, host=host, outcome="not-run", excuse="too-big")
        write_run(fleet / host, [A, B], [passed(host=host), big], now - 60)
    assert "too big" in project.repro("report", "fleet", "--gate", code=5)
    project.repro("report", "fleet", "--write-target=t.toml")
    written = tomllib.loads((project.folder / "t.toml").read_text())
    assert (written["machines"], written["left_out"]) == (["one", "two"], ["b-cpu"])
    gated = "--gate", "--target=t.toml"
    assert "Left out by the target: b-cpu" in project.repro("report", "fleet", *gated)
    assert "two" in project.repro("report", "fleet/one", *gated, code=5)
    write_run(fleet / "two", [A], [passed(driver="560", host="two")], now)
    assert "driver 560, not 550" in project.repro("report", "fleet", *gated, code=5)
    project.repro("report", "fleet", "--write-target=t.toml", code=4)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\ufeffTitle = 'x'\r\n\r\nTIER = 'CPU'\r\nmatrices = 'm'\r\n", None),
        ("machine = ['a']", "machine"),
        ("bound = 0", "bound"),
        ("accept = ['no-such']", "no-such"),
        ("version = 2", "newer"),
        ("tier = ", "not valid TOML"),
    ],
)
def test_a_target_as_users_type_it(project, text, said):
    write_run(project.folder / "results", [A], [passed()], time.time())
    (project.folder / "t.toml").write_bytes(text.encode())
    project.repro(*GATE, "--target=t.toml", code=4 if said else 0)
    assert (said or "") in project.stderr


def test_a_journal_padded_with_zeros_is_read_in_little_memory(project):
    journal = write_run(project.folder / "results", [A], [passed(**CRASH)]) / "journal.jsonl"
    os.truncate(journal, 3 * 2**30)
    assert "NO-GO" in project.repro(*GATE, code=1)


def test_prune_counts_by_machine_and_keeps_the_log_of_a_no_go(project):
    fleet = project.folder / "fleet"
    crashed = write_run(fleet / "one", [A], [passed(host="one", **CRASH)])
    rare = write_run(fleet / "rare", [A], [passed(host="rare")])
    old, new = (write_run(fleet / "one", [A], [passed(host="one")]) for _ in range(2))
    project.repro("prune", "fleet", "--keep=1")
    assert [any(run.glob("logs/*")) for run in (crashed, rare, old, new)] == [1, 1, 0, 1]


def test_compare_prints_no_command_for_ci(project):
    write_run(project.folder / "old", [A], [passed()])
    skipped = passed(outcome="not-run", reason="its test said:\n::error::forged")
    write_run(project.folder / "new", [A], [skipped])
    out = project.repro("compare", "old", "new", code=1)
    assert "forged" in out
    assert not any(line.strip().startswith("::") for line in out.splitlines())
