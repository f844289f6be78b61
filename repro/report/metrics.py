"""A report in Prometheus's text format, for node_exporter's textfile collector."""

from collections import Counter
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

from repro.analysis.fleet import Fleet
from repro.analysis.gate import Gate
from repro.analysis.rates import shown_bound
from repro.analysis.verdict import STATUSES, status, verdict


def write_metrics(path: Path, fleet: Fleet, gate: Gate) -> None:
    """The file is replaced whole, so that a scrape never sees half of it."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"repro_{name}", meaning, labels, registry=registry)

    gauge("gate_exit_code", "0 for go, 1 for no-go, 5 for not enough evidence.").set(gate.exit_code)
    gauge("gate_missing_steps", "Steps still needed for the bound.").set(gate.missing_steps)
    green = gauge("stack_green", "1 if the gate has nothing against it.", "box", "stack")
    for row in gate.rows:
        green.labels(row.box, row.stack).set(row.decision == "go")

    started = gauge("last_run_timestamp_seconds", "When the latest run began.", "box")
    passed = gauge("last_run_passed", "1 if the latest run passed.", "box")
    cases = gauge("cases", "Cases of the latest run.", "box", "status")
    changed = gauge("case_changes", "Cases against their earlier nights.", "box", "change")
    failed = gauge("case_failed", "1 if it failed in the latest run.", "box", "case")
    bound = gauge("case_bound_steps", "Under one step in so many fails, at 95%.", "box", "case")
    for name in fleet.silent:
        started.labels(name).set(0)
        passed.labels(name).set(0)
    for box in fleet.boxes:
        started.labels(box.name).set(box.run.header.started)
        passed.labels(box.name).set(verdict(box.run).exit_code == 0)
        statuses = {key: status(own) for key, own in box.run.by_key().items()}
        counts = Counter(statuses.values())
        for word in STATUSES:
            cases.labels(box.name, word).set(counts[word])
        for change, count in box.history.changes.counts.items():
            changed.labels(box.name, change).set(count)
        for key, shown in box.history.exposure(box.run).items():
            failed.labels(box.name, key).set(statuses[key] == "failed")
            bound.labels(box.name, key).set(shown_bound(shown.failures, shown.steps))
    write_to_textfile(str(path), registry)
