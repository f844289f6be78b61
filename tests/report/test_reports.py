import dataclasses
import re

import pytest
from msgspec.structs import replace

from repro.analysis.patterns import patterns
from repro.cases.matrix import load_matrix
from repro.records.journal import Sample
from repro.store.finding import load_latest
from tests.support.jobs import case
from tests.support.pages import HOSTILE, Tags
from tests.support.runs import CRASH, attempt, write_run

SOAK = case(model="stacked", framework="torch", steps=81_000, tier="gpu")


def test_exposure_adds_up_on_the_same_stack_and_the_same_work(project):
    results = project.folder / "results"
    edited = replace(SOAK, job=dataclasses.replace(SOAK.job, seed=9))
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
