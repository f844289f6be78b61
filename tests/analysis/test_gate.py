import shutil
import time

import pytest
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from repro.analysis.fleet import load_fleet
from repro.analysis.gate import Demands, gate
from repro.analysis.rates import steps_needed, upper_bound
from tests.report.test_reports import HOSTILE, Tags
from tests.support.jobs import case
from tests.support.project import TINY, python
from tests.support.runs import CRASH, attempt, write_run

A, B = (case(name=name, command=[name]) for name in "ab")
DAY = 86_400


def passed(of=A, driver="550", steps=100, host="gpu-box", **fields):
    made = attempt(of.id, driver, steps=steps, seconds=steps / 10, **fields)
    return replace(made, stack=replace(made.stack, host=host))


def decide(*paths, bound=None, max_age=None):
    return gate(load_fleet(paths, None), Demands(time.time(), bound, max_age))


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
        ({"outcome": "error", "excuse": "expected"},) * 2 + (0, 0),
        ({}, {"outcome": "not-run", "reason": "the time budget ran out"}, 5, 5),
        ({}, {"outcome": "not-run", "excuse": "not-installed", "reason": "no torch"}, 0, 5),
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
    assert "this run left it out" in decide(tmp_path).headline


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
        changes = load_fleet([tmp_path], None).boxes[0].history.changes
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
    assert "1 of 4 boxes are green" in (folder / "f.md").read_text()
    metrics = {m.name: m for m in text_string_to_metric_families((folder / "f.prom").read_text())}
    assert [s.labels["box"] for s in metrics["repro_stack_green"].samples if s.value] == ["good"]
    project.repro("report", "good", "bad", "--gate", code=1)
    project.repro("report", "good", "old", "--gate", code=5)
    project.repro("report", "good", "old", "--gate", "--max-age=4d")
    first = project.repro("report", "bad").splitlines()[0]
    assert "1 broke tonight. The stack changed (driver: 550 -> 560)" in first


def test_a_bounded_run_makes_just_the_missing_steps(project):
    counts = python("job", "print('step 25')", progress=r"step (\d+)")
    project.matrix(TINY, counts)
    project.run()
    out = project.repro("report", "results", "--gate", "--bound=20", code=5)
    assert "NOT ENOUGH EVIDENCE: 88 more steps" in out
    project.repro(*out.splitlines()[-1].split()[2:])
    assert sorted(a["steps"] for a in project.attempts()) == [25, 25, 54]
    project.repro("report", "results", "--gate", "--bound=20")
    assert "PASSED before" in project.run("--bound=20", "--budget=1m")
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


def test_a_kept_digest_gives_way_to_a_changed_journal(tmp_path, monkeypatch):
    monkeypatch.setenv("REPRO_CACHE", str(tmp_path / "cache"))
    results = tmp_path / "results"
    journal = write_run(results, [A], [passed() for _ in range(200)], logs=False) / "journal.jsonl"
    write_run(results, [A], [passed()])
    assert [decide(results, bound=6000).exit_code for _ in "12"] == [0, 0]
    assert list(tmp_path.glob("cache/*/digests/*"))
    journal.write_text(journal.read_text().replace('"passed"', '"leaked"', 1))
    assert decide(results).exit_code == 1
