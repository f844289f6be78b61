"""A bisect's standing, for people and for JSON."""

from typing import Any

import msgspec

from repro.report.text import aligned
from repro.search.bisect import Bisect, Entry, culprit, standing


def rows(search: Bisect) -> list[dict[str, Any]]:
    """For each version, its counts and the probability that it is the answer."""
    chances = {culprit(search, i): float(p) for i, p in enumerate(search.belief().probabilities)}
    totals = search.totals()
    return [
        {"version": version, "probability": chances.get(version, 0.0)}
        | {key: totals[version][key] for key in ("passed", "failed", "other")}
        | {"skipped": bool(totals[version]["skipped"])}
        for version in search.versions
    ]


def as_json(search: Bisect) -> dict[str, Any]:
    details = {"chased": search.chased, "versions": rows(search), "entries": search.entries}
    return msgspec.structs.asdict(standing(search)) | details


def describe(search: Bisect, *, entries: bool = True) -> str:
    versions = rows(search)
    table = [["version", "passed", "failed", "other", "chance", ""]] + [
        [row["version"]]
        + [str(row[key] or "-") for key in ("passed", "failed", "other")]
        + [
            f"{row['probability']:.1%}",
            "skipped" if row["skipped"] else "#" * round(20 * row["probability"]),
        ]
        for row in versions
    ]
    if (rest := 1 - sum(row["probability"] for row in versions)) >= 0.0005:
        table.append(["none of them", "", "", "", f"{rest:.1%}", ""])
    lines = [*aligned(table), ""]
    if entries and search.entries:
        lines += [f"{n}. {describe_entry(entry)}" for n, entry in enumerate(search.entries, 1)]
        lines.append("")
    if search.chased:
        lines.append(f"chasing {search.chased}")
    return "\n".join([*lines, standing(search).message])


def describe_entry(entry: Entry) -> str:
    counts = f"{entry.passed} passed, {entry.failed} failed, {entry.other} other"
    note = f" ({entry.note})" if entry.note else ""
    return f"{entry.version}: {'skipped' if entry.skipped else counts}{note}"
