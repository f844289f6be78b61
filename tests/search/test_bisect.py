import importlib.metadata
import os
import sys

import pytest

from benchmarks.bisect_search import simulate
from repro.common.errors import InputError
from repro.common.versions import same_version
from repro.search.bisect import Bisect, Entry, standing
from repro.search.versions import read_versions
from tests.support.jobs import case
from tests.support.project import TINY, planted, python, wait_for
from tests.support.runs import CRASH, attempt, write_run

VERSIONS = ["431.60", "431.86", "441.66", "442.23", "445.75", "450.99"]


def search(fails, unusable=(), **options):
    state = Bisect(versions=VERSIONS, **options)
    while not (now := standing(state)).done:
        outcome = (
            "other" if now.version in unusable else "failed" if fails(now.version) else "passed"
        )
        state.entries.append(Entry(version=now.version, **{outcome: now.attempts}))
        assert len(state.entries) < 100
    return now


@pytest.mark.parametrize("culprit", VERSIONS[1:])
def test_it_finds_the_first_bad_version_or_the_fix(culprit):
    assert search(lambda version: version >= culprit).first_bad == culprit
    fixed = search(lambda version: version < culprit, find="fix")
    assert (fixed.first_good, fixed.first_bad) == (culprit, None)


@pytest.mark.parametrize(("fails", "message"), [(False, "does not fail"), (True, "fails too")])
def test_a_wrong_end_names_no_culprit(fails, message):
    result = search(lambda _: fails)
    assert result.first_bad is None
    assert message in result.message


def test_two_versions_still_need_evidence():
    assert not standing(Bisect(versions=["1", "2"])).done
    assert not standing(Bisect(versions=["1", "2"], entries=[Entry(version="2", failed=9)])).done


def test_a_version_that_cannot_be_tested_widens_the_answer():
    result = search(lambda version: version >= "442.23", unusable=["441.66"])
    assert (result.first_bad, result.range) == (None, ["441.66", "442.23"])


def test_a_search_that_tested_nothing_claims_nothing():
    result = search(lambda _: True, unusable=VERSIONS)
    assert (result.first_bad, result.confidence) == (None, 0)
    assert "no version could be tested" in result.message


@pytest.mark.slow
def test_seeded_searches_are_right_cheap_and_honest():
    usual, rare = simulate(100, 0.05, 1), simulate(60, 0.01, 0.05)
    assert usual["right"] >= 0.95
    assert usual["switches"] <= 8
    assert usual["cost"] <= 300
    assert usual["rounds"] <= 2.5 * usual["switches"]
    assert rare["right"] >= 0.9
    sure = simulate(60, 1, 1)
    assert (sure["right"], sure["attempts"] < 13.5) == (1, True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeff# drivers\r\n431.60  # good\r\n\r\n 441.66 \r\n", ["431.60", "441.66"]),
        ("Drivers\n431.60\n441.66", "line 1, 'Drivers', looks like a title"),
        ("431.60\n441.66\n431.60", "line 3 repeats"),
        ("431.60", "two versions or more"),
        ("\n".join(map(str, range(501))), "limit of 500"),
    ],
    ids=["as-saved", "title", "twice", "one", "many"],
)
def test_the_versions_file(tmp_path, text, expected):
    (path := tmp_path / "versions").write_bytes(text.encode())
    if isinstance(expected, list):
        assert read_versions(path) == expected
    else:
        with pytest.raises(InputError, match=expected):
            read_versions(path)


def test_versions_of_unequal_exactness():
    assert same_version("8.9.7.29", "8.9.7")
    assert same_version("2.4.0", "2.4.0+cu121")
    assert same_version("535.183.01", "535.183.1")
    assert not same_version("550.5", "550.54")
    assert not same_version("2.4.0+cpu", "2.4.0+cu121")


@pytest.fixture
def started(project):
    (project.folder / "versions.txt").write_text("\n".join(VERSIONS))
    project.repro("bisect", "start", "versions.txt")
    return project


def test_by_hand(started):
    first = started.json("bisect", "next")
    assert (first["done"], first["version"]) == (False, "450.99")
    started.repro("bisect", "record", "431.60", "--failed", 1)
    assert started.json("bisect", "status")["done"]
    assert started.json("bisect", "undo") == first
    started.repro("bisect", "record", "441.66", "--failed", 5, "--passed", 5)
    done = started.json("bisect", "record", "431.86", "--passed", 40)
    assert (done["done"], done["first_bad"]) == (True, "441.66")
    assert "2. 431.86: 40 passed" in started.repro("bisect", "status")
    for wrong in (
        ["record", "441.6", "--passed=1"],
        ["record", "441.66"],
        ["start", "versions.txt"],
    ):
        started.repro("bisect", *wrong, code=4)
    assert started.json("bisect", "next") == done


def test_only_the_chased_failure_counts_from_a_run(started):
    job, other = case(name="job", command=["x"]), CRASH | {"cause": "out-of-memory"}
    bad = write_run(started.folder, [job], [attempt(job.id, **CRASH), attempt(job.id)])
    noisy = write_run(started.folder, [job], [attempt(job.id, **other), attempt(job.id)])
    started.repro("bisect", "record", "431.86", "--run", noisy, code=4)
    started.repro("bisect", "record", "450.99", "--run", bad)
    started.repro("bisect", "record", "431.86", "--run", noisy)
    started.repro("bisect", "record", "431.86", "--run", noisy, code=4)
    easy = case(name="easy", command=["x"])
    for wrong in ([easy], [attempt(easy.id)]), ([job], [attempt(job.id, "431.60")]):
        started.repro(
            "bisect", "record", "441.66", "--run", write_run(started.folder, *wrong), code=4
        )
    assert "ran on 431.60, not on 441.66" in started.stderr
    rows = started.json("bisect", "status")["versions"]
    counts = [(row["passed"], row["failed"], row["other"]) for row in rows]
    assert (counts[1], counts[5]) == ((1, 0, 1), (1, 1, 0))


def rows(project):
    return {row["version"]: row for row in project.json("bisect", "status")["versions"]}


@pytest.mark.parametrize("start", ["--like=like", "--cause=launch-failure"])
def test_another_cases_passes_do_not_clear_a_version(project, start):
    x, y = (case(name=name, command=["x"]) for name in "xy")
    write_run(project.folder / "like", [x, y], [attempt(x.id, **CRASH), attempt(y.id)])
    (project.folder / "versions.txt").write_text("\n".join(VERSIONS))
    project.repro("bisect", "start", "versions.txt", start)
    other = CRASH | {"cause": "out-of-memory"}
    attempts = [each for _ in range(9) for each in (attempt(x.id, **other), attempt(y.id))]
    project.repro(
        "bisect", "record", "441.66", "--run", write_run(project.folder, [x, y], attempts)
    )
    assert (rows(project)["441.66"]["passed"], rows(project)["441.66"]["skipped"]) == (0, True)


def test_an_expected_crash_is_still_the_failure_and_an_expected_refusal_is_not(started):
    x, y, capped = (case(name=name, command=["x"]) for name in ("x", "y", "capped"))
    refused = {"outcome": "error", "cause": "out-of-memory", "excuse": "expected"}
    for version, fields in [("450.99", CRASH | {"excuse": "expected"}), ("431.60", {})]:
        attempts = [attempt(x.id, **fields), attempt(y.id), attempt(capped.id, **refused)]
        run = write_run(started.folder, [x, y, capped], attempts)
        started.repro("bisect", "record", version, "--run", run)
    counts = [[row[key] for key in ("passed", "failed", "other")] for row in rows(started).values()]
    assert (counts[0], counts[-1]) == ([1, 0, 0], [0, 1, 0])


def test_a_search_gets_past_a_bad_end_that_will_not_install_and_goes_back(started, gpus):
    (gpus / "driver").write_text("431.86")
    (started.folder / "switch").write_text('[ "$1" != 450.99 ] && printf %s "$1" > gpus/driver')
    crashes = "import os; open('gpus/driver').read() >= '442.23' and os.abort()"
    started.matrix(python("job", crashes))
    command = "bisect", "run", "--switch=sh switch", "--matrix=m.toml"
    assert started.json(*command)["first_bad"] == "442.23"
    assert (gpus / "driver").read_text() == "431.86"
    assert "431.86 is loaded now\n" in started.stderr
    (gpus / "driver").write_text("445.75")  # the user's own choice, which a later boot must keep
    started.json(*command)
    assert "445.75 is loaded now, AND IT SHOWED THE FAILURE" in started.stderr


def test_many_easy_cases_do_not_clear_a_version_before_the_failing_one_is_known(started):
    cases = [case(name=f"job{n}", command=["x"]) for n in range(40)]
    run = write_run(started.folder, cases, [attempt(each.id) for each in cases * 2])
    started.repro("bisect", "record", "441.66", "--run", run)
    assert started.json("bisect", "status")["versions"][2]["passed"] == 2


@pytest.mark.parametrize(("phase", "checked"), [("check", True), ("training", False)])
def test_the_check_runs_only_where_it_can_show_the_chased_crash(project, phase, checked):
    one = case(**TINY)
    like = write_run(project.folder, [one], [attempt(one.id, **CRASH | {"phase": phase})])
    (project.folder / "versions.txt").write_text(f"0.1\n{importlib.metadata.version('torch')}")
    project.repro("bisect", "start", "versions.txt", "--like", like)
    project.matrix(TINY | {"env": planted("one-percent")})  # fails its check, if it has one
    options = "--switch=false", "--component=torch", f"--python=torch={sys.executable}"
    project.start("bisect", "run", *options, "-m", "cpu", "--matrix=m.toml")
    pattern = "bisect/runs/*/*/journal.jsonl"
    ended = wait_for(
        lambda: [j for j in project.folder.glob(pattern) if '"ended"' in j.read_text()]
    )
    outcome = project.attempts(ended[0].parent)[0]["outcome"]
    assert outcome == ("wrong-result" if checked else "passed")


SWITCH = """
import sys
version = sys.argv[1]
open("switches", "a").write(version + "\\n")
if version != "431.60":  # its install says that it worked, and did not
    open("gpus/driver", "w").write(version)
sys.exit(75 if version == "441.66" else 0)
"""
FLAKY = """
import os, time
count = open("count", "a"); count.write("x"); count.flush()
if count.tell() == 3:
    open("in-the-middle", "w"); time.sleep(600)
if open("gpus/driver").read() >= "442.23" and count.tell() % 4:
    os.abort()
"""


def test_an_unattended_search_survives_a_kill_and_a_reboot(started, gpus):
    (gpus / "driver").write_text("400.00")
    (started.folder / "switch.py").write_text(SWITCH)
    started.matrix(python("job", FLAKY))
    command = ["bisect", "run", f"--switch={sys.executable} switch.py", "--matrix=m.toml"]
    process = started.start(*command)
    wait_for((started.folder / "in-the-middle").exists)
    process.kill()
    process.communicate()
    wait_for(lambda: not started.processes())
    started.repro(*command, code=os.EX_TEMPFAIL)
    assert "the first bad version is 442.23" in started.repro(*command)
    assert (started.folder / "switches").read_text().split().count("441.66") == 1

    state = started.json("bisect", "status")
    assert sum(row["other"] for row in state["versions"]) == 1  # the attempt that was killed
    for entry in state["entries"]:
        for run in started.folder.glob(f"bisect/runs/*/{entry['note']}"):
            drivers = {a["stack"]["driver"] for a in started.attempts(run) if a["id"]}
            assert drivers == {entry["version"]}


def test_a_switch_that_changes_nothing_records_no_attempt(started, gpus):
    started.matrix(python("job", "pass"))
    result = started.json("bisect", "run", "--switch=true", "--matrix=m.toml")
    assert result["first_bad"] is None
    assert "550.54 is loaded instead" in started.stderr
    assert not (started.folder / "bisect/runs").exists()


@pytest.mark.parametrize(("repeat", "counted"), [(1, []), (5, [5])])
def test_the_run_that_shows_the_failure_counts_if_it_was_repeated(project, repeat, counted):
    (project.folder / "versions.txt").write_text("\n".join(VERSIONS))
    job = case(name="job", command=["x"])
    made = [attempt(job.id, VERSIONS[-1], **CRASH) for _ in range(repeat)]
    write_run(project.folder / "results", [job], made, repeat=repeat)
    project.repro("bisect", "start", "versions.txt", "--like=results")
    assert [each["failed"] for each in project.json("bisect", "status")["entries"]] == counted
