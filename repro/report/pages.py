"""Runs and comparisons as JSON, HTML and Markdown."""

from collections import Counter, defaultdict
from typing import Any

import msgspec

from repro.analysis.compare import REGRESSIONS, Comparison
from repro.analysis.gate import Gate
from repro.analysis.latest import Latest
from repro.analysis.patterns import patterns
from repro.analysis.rates import ASSUMPTION, Exposure, exposure, interval, upper_bound
from repro.analysis.verdict import STATUSES, Verdict, status, verdict
from repro.cases.axes import AXES
from repro.records.journal import JOURNAL_VERSION, Attempt
from repro.report import overview as words
from repro.report import plots, triage
from repro.report.overview import Report
from repro.report.rendering import render
from repro.store.run import Run
from repro.store.state import load_triages

# A job summary may hold 1 MiB.
_MARKDOWN_FAILURES = 30


def report_json(report: Report) -> dict[str, object]:
    gate = report.gate
    if report.is_one_run:
        return _run_json(report.latest[0], gate)
    headline = words.fleet_headline(gate)
    return {
        "version": JOURNAL_VERSION,
        "headline": headline,
        "gate": gate,
        "verdict": Verdict(int(gate.exit_code > 0), headline, words.objection_lines(gate), []),
        "boxes": [
            {"box": latest.name}
            | {k: v for k, v in _run_json(latest, gate).items() if k not in ("gate", "attempts")}
            for latest in report.latest
        ],
        "attempts": [attempt for latest in report.latest for attempt in latest.run.attempts],
    }


def _run_json(latest: Latest, gate: Gate) -> dict[str, object]:
    run, changes, pooled = latest.run, latest.changes, latest.exposure

    def bounded(each: Exposure) -> dict[str, object]:
        return msgspec.structs.asdict(each) | {
            "step_bound": upper_bound(each.step_failures, each.steps),
            "attempt_bound": upper_bound(each.attempt_failures, each.attempts),
            "step_interval": interval(each.step_failures, each.steps),
            "attempt_interval": interval(each.attempt_failures, each.attempts),
            "statement": str(each),
        }

    return {
        "version": JOURNAL_VERSION,
        "headline": words.headline(latest),
        "changes": changes.cases,
        "stack_changes": changes.stack,
        "gate": gate,
        "run": run.name,
        "matrix": run.header.matrix,
        "verdict": verdict(run),
        "findings": run.findings,
        "patterns": patterns(run),
        "exposure": [
            {"case": key, **bounded(exposure(own)), "pooled": bounded(pooled[key])}
            for key, own in run.by_key().items()
        ],
        "attempts": run.attempts,
    }


def report_html(report: Report) -> str:
    if not report.is_one_run:
        return render("fleet.html", **_lead(report))
    (latest,) = report.latest
    run = latest.run
    triages = load_triages(run.folders[0])
    return render(
        "report.html",
        grids=_grids(run),
        triages=[(each, triage.table(each), triage.findings(each)) for each in triages],
        charts=plots.charts(run),
        differences=plots.difference_bars(run),
        timeline=plots.timeline(latest.runs),
        **_lead(report),
        **_report(latest),
    )


def report_markdown(report: Report) -> str:
    lead = _lead(report)
    if not report.is_one_run:
        return render("fleet.md", **lead)
    (latest,) = report.latest
    return render("report.md", most=_MARKDOWN_FAILURES, **lead, **_report(latest))


def _lead(report: Report) -> dict[str, Any]:
    return {
        "report": report,
        "gate": report.gate,
        "gated": report.gated,
        "words": words,
        "verdict_of": verdict,
    }


def comparison_html(old: Run, new: Run, comparison: Comparison) -> str:
    return render("comparison.html", old=old, new=new, result=comparison, regressions=REGRESSIONS)


def comparison_markdown(old: Run, new: Run, comparison: Comparison) -> str:
    return render("comparison.md", old=old, new=new, result=comparison)


def _report(latest: Latest) -> dict[str, Any]:
    run = latest.run
    groups = run.by_key()
    failures = {key: own for key, own in groups.items() if any(a.failed for a in own)}
    return {
        "run": run,
        "verdict": verdict(run),
        "latest": latest,
        "pooled": latest.exposure,
        "stacks": Counter((a.stack.host, str(a.stack)) for a in run.attempts if a.ran),
        "patterns": patterns(run),
        "failures": sorted(failures.values(), key=lambda own: STATUSES.index(status(own))),
        "cases": [(key, status(own), exposure(own), own) for key, own in groups.items()],
        "assumption": ASSUMPTION,
    }


def _grids(run: Run) -> list[dict[str, Any]]:
    """For each model and framework, batch size by units. A cell shows its worst case."""
    cells: dict[str, dict[tuple[int, int], list[list[Attempt]]]] = defaultdict(dict)
    for attempts in run.by_key().values():
        case = run.cases[attempts[0].case]
        if (job := case.training) and not job.law:
            place = AXES["batch_size"].read(job), AXES["units"].read(job)
            cells[f"{case.name}, {case.runs_on}"].setdefault(place, []).append(attempts)
    return [
        {
            "title": title,
            "batches": sorted({batch for batch, _ in grid}),
            "units": sorted({units for _, units in grid}),
            "cells": {place: _cell(cases) for place, cases in grid.items()},
        }
        for title, grid in sorted(cells.items())
    ]


def _cell(cases: list[list[Attempt]]) -> dict[str, Any]:
    statuses = [status(attempts) for attempts in cases]
    worst = min(statuses, key=STATUSES.index)
    return {
        "status": worst,
        "count": f"{statuses.count(worst)}/{len(cases)}" if len(cases) > 1 else "",
        "first": cases[statuses.index(worst)][0].key,
        "title": "\n".join(f"{own[0].key}: {status(own)}" for own in cases[:20]),
    }
