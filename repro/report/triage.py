"""A triage, in words."""

import msgspec

from repro.report.text import aligned
from repro.store.triage import Blame, Experiment, Triage
from repro.wording import inert, labelled

_BLAMES: dict[Blame, str] = {
    "program": "The program",
    "framework": "The framework",
    "cudnn": "cuDNN",
    "driver": "The driver",
    "card": "This card",
    "unknown": "Cannot tell",
}


def table(triage: Triage) -> list[list[str]]:
    rows = [["change", "failed", "verdict", "time"]]
    for counts in triage.unchanged:
        on = {"case": "", "program": " program", "rebuilt": " rebuilt call"}[counts.on]
        rows.append([f"unchanged{on}", f"{counts.failures} of {counts.attempts}", "", ""])
        rows += [_row(each) for each in triage.experiments if each.on == counts.on]
    return rows


def _row(each: Experiment) -> list[str]:
    verdict = f"another failure: {each.failure}" if each.failure else each.verdict
    time = ""
    if each.verdict == "stops" and each.step_seconds:
        time = f"{each.slowdown:.2f}x" if each.slowdown else f"{each.step_seconds * 1000:,.1f} ms"
    failed = f"{each.failures} of {each.attempts}"
    return [setting(each.change, each.value), failed, verdict, time]


def setting(change: str, value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={each}" for name, each in value.items())
    return f"{change} = {value if isinstance(value, str) else msgspec.json.encode(value).decode()}"


def findings(triage: Triage) -> list[tuple[str, str]]:
    """What follows the table."""
    blame, reason = triage.conclusion.blame, triage.conclusion.reason
    rows = [
        ("not tried", "\n".join(triage.not_tried)),
        ("stopped", triage.stopped or ""),
        ("kernel", triage.kernel or ""),
        ("fault", f"{_BLAMES[blame]}: {reason}."),
    ]
    if fix := triage.workaround:
        rows.append(("avoid it", "\n".join(fix.lines)))
        rows.append(("cost", fix.cost))
    return [(label, value) for label, value in rows if value]


def text(triage: Triage) -> str:
    head = inert(f"{triage.case}: {triage.chased}")
    return "\n".join([head, "", *aligned(table(triage)), "", labelled(findings(triage))])
