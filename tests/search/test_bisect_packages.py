import pytest
from msgspec.structs import replace

from tests.support.jobs import case
from tests.support.project import python
from tests.support.runs import CRASH, attempt, write_run

JOB = python("job", "import demo, os; demo.BAD and os.abort()")


@pytest.fixture
def demo(project, index):
    """Bad from 1.3 on, and fixed in 1.8."""
    for minor in range(10):
        code = "import missing" if minor == 5 else f"BAD = {3 <= minor < 8}"
        tag = "cp27-none-win32" if minor == 7 else "py3-none-any"
        index.add("demo", f"1.{minor}", code, yanked=minor == 2, tag=tag)
    project.matrix(JOB)
    return project


def test_it_names_the_first_bad_release_with_no_script(demo):
    demo.repro("bisect", "start", "--package=Demo", "--good=1.0", "--bad=1.5")
    assert "1.0, 1.1, 1.3, 1.4, 1.5\n" in demo.stderr
    assert demo.json("bisect", "run", "--matrix=m.toml")["first_bad"] == "1.3"
    assert "skipping 1.5: demo==1.5: it cannot be imported" in demo.stderr


def test_it_finds_the_fix_and_counts_a_stored_sweep(demo):
    demo.matrix(JOB | {"with": ["demo==1.3", "demo==1.6"]}, name="sweep.toml")
    demo.repro("run", "--matrix=sweep.toml", "--repeat=4", code=1)
    demo.repro("bisect", "start", "--package=demo", "--good=1.9", "--bad=1.3", "--history=results")
    assert "stored attempts that count: 8" in demo.stderr
    assert demo.json("bisect", "run", "--matrix=m.toml")["first_good"] == "1.8"


def test_an_index_that_cannot_be_reached_skips_nothing(demo):
    demo.repro("bisect", "start", "--package=demo", "--good=1.0", "--bad=1.4")
    demo.env |= {"PIP_INDEX_URL": "https://index.invalid/simple", "UV_OFFLINE": "1"}
    demo.repro("bisect", "run", "--matrix=m.toml", code=4)
    assert not demo.json("bisect", "status")["entries"]


def test_stored_runs_count_only_for_the_same_work_on_the_same_stack(project):
    job, edited = (case(name="job", command=[word]) for word in ("x", "y"))
    results = project.folder / "results"
    write_run(results, [job], [attempt(job.id, "3", **CRASH), attempt(job.id, "3")])
    write_run(results, [job], [attempt(job.id, "1") for _ in range(5)])
    write_run(results, [edited], [attempt(job.id, "2")])
    other = attempt(job.id, "2")
    write_run(results, [job], [replace(other, stack=replace(other.stack, cudnn="9.1.0"))])
    (project.folder / "versions").write_text("1\n2\n3")
    project.repro("bisect", "start", "versions", "--history=results")
    rows = project.json("bisect", "status")["versions"]
    assert [(row["passed"], row["failed"]) for row in rows] == [(5, 0), (0, 0), (1, 1)]
