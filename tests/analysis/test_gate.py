import re
import shutil
import time

import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from repro.analysis import gate
from repro.analysis.compare import compare, last_good
from repro.analysis.evidence import Evidence
from repro.analysis.latest import latest_runs
from repro.analysis.rates import steps_needed, upper_bound
from repro.analysis.target import Target
from repro.records.journal import Watched
from repro.search.selection import select
from repro.store.finding import load_latest
from repro.store.prune import prune_logs
from tests.support.jobs import case
from tests.support.pages import HOSTILE, Tags
from tests.support.project import TINY, python, wait_for
from tests.support.runs import CRASH, attempt, write_run

A, B = (case(name=name, command=[name]) for name in "ab")
DAY = 86_400
REFUSED = {"outcome": "error", "cause": "out-of-memory", "excuse": "expected"}


def passed(of=A, driver="550", steps=100, host="gpu-box", **fields):
    made = attempt(of.id, driver, steps=steps, seconds=steps / 10, **fields)
    return replace(made, stack=replace(made.stack, host=host))


def decide(*paths, history=(), matrix=None, **stated):
    target = Target(max_age="9999d", matrices=[matrix] if matrix else [], **stated)
    return gate.decide(Evidence(paths, history), target, time.time())


@pytest.mark.parametrize("bound", [1, 2, 100, 27_000, 10**8])
def test_the_steps_needed_are_the_fewest_that_show_the_bound(bound):
    needed = steps_needed(bound)
    assert upper_bound(0, needed) < 1 / bound <= upper_bound(0, needed - 1)


def test_steps_add_up_over_nights_and_boxes_of_this_very_stack(tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    write_run(one, [A], [passed(driver="535", steps=9000)])
    write_run(one, [replace(A, job=B.job)], [passed(steps=9000)])
    write_run(one, [A], [passed()])
    last = write_run(one, [A], [passed()])
    short = decide(one, bound=100)
    assert (short.exit_code, short.missing_steps, short.seconds) == (5, 99, 9.9)
    assert decide(one).exit_code == 0
    shutil.copytree(last, two / last.name)
    assert decide(one, two, bound=100).missing_steps == 99
    write_run(two, [A], [passed(host="other")])
    assert decide(one, two, bound=100).exit_code == 0


@pytest.mark.parametrize(
    ("earlier", "tonight", "plain", "bounded"),
    [
        ({}, CRASH, 1, 1),
        (CRASH, {}, 1, 1),
        (CRASH | {"driver": "535"}, {}, 0, 0),
        (CRASH, CRASH | {"excuse": "baseline"}, 0, 1),
        ({}, CRASH | {"excuse": "expected"}, 0, 1),
        (REFUSED, REFUSED, 0, 0),
        (REFUSED, {}, 0, 0),
        ({}, REFUSED | {"cause": "cudnn-execution"}, 0, 1),
        ({}, {"outcome": "not-run", "reason": "the time budget ran out"}, 5, 5),
        ({}, {"outcome": "not-run", "excuse": "not-installed", "reason": "no torch"}, 5, 5),
        ({}, {"outcome": "not-run", "excuse": "unsupported"}, 0, 0),
    ],
)
def test_a_fault_on_this_stack_is_never_dropped(tmp_path, earlier, tonight, plain, bounded):
    for fields in (earlier, tonight):
        write_run(tmp_path, [A, B], [passed(**fields), passed(B)])
    assert (decide(tmp_path).exit_code, decide(tmp_path, bound=10).exit_code) == (plain, bounded)


def test_leaving_the_broken_case_out_is_no_go(tmp_path):
    write_run(tmp_path, [A, B], [passed(**CRASH), passed(B)])
    write_run(tmp_path, [B], [passed(B)], left_out=1)
    assert "NO-GO: a-cpu: it failed" in decide(tmp_path).headline


def test_a_missing_shard_or_a_damaged_night_is_no_go(tmp_path):
    write_run(tmp_path / "s", [A], [passed()], shard=(1, 2))
    assert decide(tmp_path / "s").exit_code == 5
    journal = write_run(tmp_path / "d", [A], [passed(**CRASH)]) / "journal.jsonl"
    journal.write_text(journal.read_text().replace('"planned"', "damage"))
    write_run(tmp_path / "d", [A], [passed()])
    assert decide(tmp_path / "d").exit_code == 5


def test_each_night_says_what_changed(tmp_path):
    said = []
    nights = [
        ("535", {}),
        ("550", CRASH),
        ("550", {"outcome": "not-run"}),
        ("550", CRASH),
        ("560", {}),
    ]
    for night, (driver, fields) in enumerate(nights):
        attempts = [passed(A, driver, **fields), *[passed(B, driver)] * (night > 2)]
        write_run(tmp_path, [A, B][: len(attempts)], attempts, 1767225600 + night * DAY)
        changes = latest_runs(Evidence([tmp_path]))[0].changes
        said.append([*map(str, changes.cases), *changes.stack])
    assert said == [
        ["new"],
        ["broke tonight", "driver: 535 -> 550"],
        [],
        ["still broken since 2026-01-02", "new"],
        ["recovered (it broke on 2026-01-02)", "driver: 550 -> 560"],
    ]


def test_a_fleet_in_every_form(project):
    now, folder = time.time(), project.folder
    write_run(folder / "good", [A], [passed(host="good")], now - 60)
    write_run(folder / "bad", [A], [passed(host=HOSTILE)], now - DAY)
    write_run(folder / "bad", [A], [passed(A, "560", host=HOSTILE, tail="Traceback", **CRASH)], now)
    write_run(folder / "old", [A], [passed(host="old")], now - 3 * DAY)
    (folder / "silent").mkdir()
    files = "--html=f.html", "--markdown=f.md", "--prometheus=f.prom"
    rows = project.json("report", "good", "bad", "old", "silent", *files)["gate"]["rows"]
    assert {row["box"]: row["verdict"] for row in rows} == {
        HOSTILE: "failed",
        "good": "passed",
        "old": "stale",
        "silent": "silent",
    }
    page = Tags((folder / "f.html").read_text())
    assert ("script" in page.tags, "3 days ago" in page.text) == (False, True)
    assert "1 of 4 machines are green" in (folder / "f.md").read_text()
    metrics = {m.name: m for m in text_string_to_metric_families((folder / "f.prom").read_text())}
    assert [s.labels["box"] for s in metrics["repro_stack_green"].samples if s.value] == ["good"]
    project.repro("report", "good", "bad", "--gate", code=1)
    project.repro("report", "good", "old", "--gate", code=5)
    project.repro("report", "good", "old", "--gate", "--max-age=4d")
    first = project.repro("report", "bad").splitlines()[0]
    assert "1 broke tonight. The stack changed (driver: 550 -> 560)" in first


def test_a_bounded_run_makes_just_the_missing_steps(project):
    counts = python("job", "for i in range(25): print('step', i + 1)", progress=r"step (\d+)")
    project.matrix(TINY, counts)
    project.run()
    out = project.repro("report", "results", "--gate", "--bound=20", code=5)
    assert "NOT ENOUGH EVIDENCE: 88 more steps" in out
    project.repro(*out.splitlines()[-1].split()[2:])
    assert sorted(a["steps"] for a in project.attempts()) == [25, 25, 54]
    project.repro("report", "results", "--gate", "--bound=20")
    assert "Nothing to run" in project.run("--bound=20", "--budget=1m")
    project.repro("report", "results", "--gate", "--bound=20")
    project.repro("report", "results", "--gate", "--bound=21", code=5)


def test_no_crash_hides_behind_another_box_an_excuse_a_damaged_line_or_the_clock(tmp_path):
    shards = [("one", 1, "x", CRASH | {"driver": "560"}), ("two", 1, "y", {}), ("two", 2, "y", {})]
    for box, number, label, fields in shards:
        write_run(tmp_path / box, [A], [passed(host=box, **fields)], shard=(number, 2), label=label)
    assert decide(tmp_path / "one", tmp_path / "two").exit_code == 1

    nights = tmp_path / "nights"
    early = write_run(nights, [A], [passed()])
    crashed = write_run(nights, [A], [passed(**CRASH)])
    last = write_run(nights, [A], [passed(outcome="error", excuse="expected")])
    assert decide(early).exit_code == decide(last).exit_code == 1
    (crashed / "journal.jsonl").write_text("damaged\n")
    assert decide(last).exit_code == 5


def test_a_watched_program_that_took_the_machine_down_is_remembered(tmp_path):
    write_run(tmp_path, [A], [passed(outcome="lost")])
    later = passed()
    write_run(tmp_path, [A], [replace(later, stack=replace(later.stack, framework="torch 2"))])
    assert decide(tmp_path).exit_code == 1


def on(made, **parts):
    return replace(made, stack=replace(made.stack, **parts))


def verdicts(decided):
    return {row.box: row.verdict for row in decided.rows}


def test_shards_that_swap_machines_mend_nothing(tmp_path):
    b = case(name="b", command=["a", "other"])
    for night, (of_a, of_b) in enumerate([("B", "A"), ("A", "B")]):
        for number, (each, host) in enumerate([(A, of_a), (b, of_b)], 1):
            made = passed(each, host, host=host, **CRASH if (each, host) == (A, "B") else {})
            write_run(tmp_path, [each], [made], shard=(number, 2), label=str(night))
    decided = decide(tmp_path)
    assert (decided.exit_code, verdicts(decided)) == (1, {"A": "passed", "B": "failed"})
    assert not latest_runs(Evidence([tmp_path]))[0].changes.cases


def test_a_machine_that_lacks_a_shard_does_not_hide_another_that_crashed(tmp_path):
    for host, number, fields in [("two", 1, CRASH), ("one", 1, {}), ("two", 2, {})]:
        each = [A, B][number - 1]
        made = passed(each, host, host=host, **fields)
        write_run(tmp_path / host, [each], [made], shard=(number, 2), label="night")
    for paths in ([tmp_path], [tmp_path / "one", tmp_path / "two"]):
        assert verdicts(decide(*paths)) == {"one": "incomplete", "two": "failed"}


def test_two_machines_with_the_same_first_line_are_no_copies(tmp_path):
    write_run(tmp_path / "1", [A], [passed(host="one"), passed(host="one")], 1.7e9)
    write_run(tmp_path / "2", [A], [passed(A, "560", host="two", **CRASH)], 1.7e9)
    assert verdicts(decide(tmp_path)) == {"one": "passed", "two": "failed"}


def test_a_change_that_lifts_a_no_go_is_named(tmp_path):
    write_run(tmp_path, [A, B], [passed(**CRASH), passed(B, **CRASH)])
    edited = case(name="b", command=["b", "--fixed"])
    write_run(tmp_path, [A, edited], [passed(A, "560"), passed(edited, "560")])
    decided = decide(tmp_path)
    assert re.fullmatch(r"GO: .* Latest run: run-\d+ \([\d,]+ days ago\)\.", decided.headline)
    assert decided.question == "Covers: m (2 cases), on gpu-box, with no bound."
    said = "\n".join(decided.caveats)
    assert "the stack has changed (driver: 550 -> 560): a-cpu" in said
    assert "the case has changed, or is no longer asked about: b-cpu" in said


def test_after_an_upgrade_every_matrix_must_run_again_unless_one_is_named(tmp_path):
    write_run(tmp_path, [A], [passed()], matrix="old.toml")
    write_run(tmp_path, [B], [passed(B, "560")], matrix="/work/new.toml")
    assert "a-cpu: it has not run on this stack" in decide(tmp_path).headline
    assert [decide(tmp_path, matrix=name).exit_code for name in ("new.toml", "typo")] == [0, 5]


def test_a_pass_on_the_other_card_does_not_clear_a_card_that_is_still_there(tmp_path):
    write_run(tmp_path, [A], [on(passed(**CRASH, cards=["T4", "A10"]), gpu="T4")])
    write_run(tmp_path, [A], [on(passed(cards=["T4", "A10"]), gpu="A10")])
    assert decide(tmp_path).exit_code == 1
    write_run(tmp_path, [A], [on(passed(cards=["A10"]), gpu="A10")])
    assert decide(tmp_path).exit_code == 0


def test_a_part_of_a_matrix_answers_for_the_rest_in_its_history(tmp_path):
    write_run(tmp_path / "history", [A, B], [passed(**CRASH), passed(B)])
    write_run(tmp_path / "tonight", [B], [passed(B, host="new-container")], left_out=1)
    assert decide(tmp_path / "tonight", history=[tmp_path / "history"]).exit_code == 1


def test_a_damaged_line_does_not_hide_a_crash_and_does_not_stop_prune(tmp_path):
    old = write_run(tmp_path, [A, B], [passed(B), passed(**CRASH)])
    lines = (old / "journal.jsonl").read_text().splitlines(keepends=True)
    (old / "journal.jsonl").write_text("".join([*lines[:3], "\0" * 99 + "\n", *lines[4:]]))
    (write_run(tmp_path, [A], [passed()]) / "journal.jsonl").write_text("damaged\n")
    write_run(tmp_path, [A, B], [passed(), passed(B)])
    crash, *doubts = decide(tmp_path).objections
    assert (crash.decision, crash.case) == ("no-go", "a-cpu")
    assert {re.search(r"line \d is damaged", each.reason)[0][5] for each in doubts} == {"1", "4"}
    assert prune_logs(tmp_path, keep=1)[0] == 1


def test_a_copy_from_before_an_attempt_ended_is_not_a_lost_attempt(tmp_path):
    run = write_run(tmp_path, [A], [passed()])
    journal = shutil.copytree(run, tmp_path / "backup") / "journal.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:3]))
    (tmp_path / "html").mkdir()
    assert decide(tmp_path).exit_code == 0


def test_a_watched_program_with_no_recurrent_call_earns_no_bound(tmp_path):
    write_run(tmp_path, [A], [passed(steps=1000, watched=Watched())], matrix="watch")
    decided = decide(tmp_path, bound=10)
    assert (decided.exit_code, "no recurrent call" in decided.objections[0].reason) == (5, True)


def test_a_night_that_had_enough_steps_is_no_regression_and_still_has_its_cases(tmp_path):
    def enough(*cases):
        made = [attempt(each.id, outcome="not-run", excuse="enough") for each in cases]
        return load_latest(write_run(tmp_path, list(cases), made))

    write_run(tmp_path, [A, B], [passed(), passed(B)])
    second = enough(A, B)
    assert not compare(last_good(tmp_path, second), second).regression
    third = enough(A)
    assert compare(last_good(tmp_path, third), third).headline.startswith("REGRESSION: 1 missing")


def test_the_searches_chase_the_failure_that_has_no_excuse(tmp_path):
    write_run(tmp_path, [A], [passed(**REFUSED), passed(**CRASH)])
    assert select(None, tmp_path, None).chased.ending == "SIGABRT"


def test_a_run_that_is_going_or_could_not_start_is_not_green(project):
    waits = "import os, time\nwhile os.path.exists('wait'): time.sleep(0.05)"
    project.matrix(python("job", waits))
    metrics, gated = project.folder / "m.prom", ["report", "results", "--gate"]
    (project.folder / "wait").touch()
    running = project.start_run()
    wait_for(lambda: any(project.folder.glob("results/*/logs/*.log")))
    assert "NOT ENOUGH EVIDENCE: it is still running" in project.repro(*gated, code=5)
    (project.folder / "wait").unlink()
    project.finish(running, 0)

    for mistake in ("--max-age=soon", "--history=absent", "--typo", "--html=absent/page.html"):
        project.repro(*gated, "--prometheus", metrics)
        assert "repro_gate_exit_code 0" in metrics.read_text()
        project.repro(*gated, mistake, "--prometheus", metrics, code=4)
        assert metrics.read_text().endswith("repro_gate_exit_code 5.0\n")

    for mistake in ("--repaet=2", "--matrix=typo.toml"):
        project.run(mistake, code=4)
        assert "did not start" in project.repro(*gated, code=5)
        project.run()
        project.repro(*gated)
