import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from msgspec.structs import replace

from repro.cases.matrix import load_matrix
from repro.records import Sample
from repro.results.patterns import patterns
from repro.results.run import load_latest
from tests.support.jobs import case
from tests.support.runs import CRASH, attempt, write_run

SOAK = case(model="stacked", framework="torch", steps=81_000, tier="gpu")
HOSTILE = "<script>alert(1)</script>`|[x](y)"


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def test_exposure_adds_up_on_the_same_stack_and_the_same_work(project):
    results = project.folder / "results"
    edited = replace(SOAK, job=replace(SOAK.job, seed=9))
    for each, driver in [(SOAK, "550.54"), (SOAK, "560.28"), (edited, "550.54"), (SOAK, "550.54")]:
        write_run(results, [each], [attempt(SOAK.id, driver, steps=81_000)])
    out = project.repro("report", "results")
    assert f"{SOAK.id}: no failure in 81,000 steps: fewer than 1 in 27,000, at 95%" in out
    assert "on this stack: no failure in 162,000 steps: fewer than 1 in 54,000" in out
    assert "independently" in out


def test_the_pages_are_self_contained_and_users_text_stays_text(project):
    named = replace(SOAK, id=HOSTILE, name=HOSTILE)
    samples = [Sample(step, step / 10, 2**30, None, None) for step in range(1, 9)]
    crash = attempt(
        HOSTILE, "560.28", tail=f"```\n{HOSTILE}", rerun="pytest -m gpu", samples=samples, **CRASH
    )
    old = write_run(project.folder / "results", [named], [attempt(HOSTILE)])
    write_run(project.folder / "results", [named], [crash])
    project.repro("report", "results", "--html=r.html", "--markdown=r.md")
    project.repro("compare", old, "results", "--html=c.html", "--markdown=c.md", code=1)
    for name in "rc":
        page = Tags((project.folder / f"{name}.html").read_text())
        assert not page.tags & {"script", "link", "img"}
        assert all(link.startswith("#") for link in page.links)
        assert HOSTILE in page.text
        assert re.search("550.54 (->|\u2192) 560.28", page.text)
        markdown = (project.folder / f"{name}.md").read_text()
        assert not re.search(r"^(?!    ).*(?<!\\)<script", markdown, re.M)
    report = Tags((project.folder / "r.html").read_text())
    assert {"polyline", "rect"} <= report.tags
    assert "pytest -m gpu" in report.text


def test_compare_with_the_last_good_night_and_pooled_failures(project):
    results, crash = project.folder / "results", CRASH | {"steps": 70_000}
    write_run(results, [SOAK], [attempt(SOAK.id, **crash)])
    project.repro("compare", "results", "results", "--last-good", code=5)
    good = write_run(results, [SOAK], [attempt(SOAK.id, steps=81_000)])
    write_run(results, [SOAK], [attempt(SOAK.id, **crash)])
    write_run(results, [SOAK], [attempt(SOAK.id, **crash)])
    assert f"old {good.name}" in project.repro(
        "compare", "results", "results", "--last-good", code=1
    )
    assert (
        project.json("compare", good, "results", "--pool=5")["cases"][0]["change"] == "inconclusive"
    )


def test_an_empty_journal_does_not_leave_the_last_pass_as_the_latest(project):
    for _ in range(2):
        last = write_run(project.folder / "results", [SOAK], [attempt(SOAK.id)])
    (last / "journal.jsonl").write_bytes(b"")
    project.repro("report", "results", code=4)
    assert "the latest run recorded nothing" in project.stderr


def test_pruning_keeps_every_record(project):
    runs = [
        write_run(project.folder / "results", [SOAK], [attempt(SOAK.id, **CRASH)]) for _ in "abc"
    ]
    before = project.attempts(runs[0])
    assert "deleted 2 logs" in project.repro("prune", "results", "--keep=1")
    assert [len(list(run.glob("logs/*"))) for run in runs] == [0, 0, 1]
    assert project.attempts(runs[0]) == before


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
    from repro.results.verdict import verdict

    journal = write_run(tmp_path, [SOAK], [attempt(SOAK.id)]) / "journal.jsonl"
    whole = journal.read_bytes()
    assert verdict(load_latest(tmp_path)).exit_code == 0
    for length in range(whole.index(b"\n") + 1, len(whole), 13):
        journal.write_bytes(whole[:length] + b"\0" * 5)
        assert verdict(load_latest(tmp_path)).exit_code == 1


@pytest.mark.parametrize(
    ("fails", "shared"),
    [
        (lambda job: job.cudnn, "both frameworks; only with cuDNN on"),
        (lambda job: job.model.batch_size > 32, "only at batch 256 and above"),
        (lambda job: job.framework == "torch", ": only in torch"),
    ],
)
def test_what_failing_cases_share(tmp_path, fails, shared):
    cases = [each for each in load_matrix("reported", ["gpu"]) if each.name == "stacked"]
    write_run(tmp_path, cases, [attempt(c.id, **CRASH if fails(c.job) else {}) for c in cases])
    (line,) = patterns(load_latest(tmp_path))
    assert line.endswith(shared)


def test_what_format_version_1_stored_still_opens(project):
    shutil.copytree(Path(__file__).with_name("version-1"), project.folder, dirs_exist_ok=True)
    passed, crashed = project.attempts()
    assert (passed["outcome"], passed["proof"]["device"], passed["steps"]) == ("passed", "cpu", 5)
    assert (crashed["outcome"], crashed["ending"], crashed["steps"]) == ("crashed", "SIGABRT", 3)
    assert project.json("bisect", "status")["versions"][2]["failed"] == 1
