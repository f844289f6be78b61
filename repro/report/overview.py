"""`repro report` in words: what changed, the gate and the fleet. Tracebacks come last."""

from dataclasses import dataclass

from repro.analysis import headlines
from repro.analysis.gate import Gate, Objection, Row
from repro.analysis.latest import Changes, Latest
from repro.analysis.verdict import verdict
from repro.common.wording import command_line, counted, duration, inert
from repro.report import text

_MOST_LINES = 30
_EXPOSURE_LINES = 30


def headline(latest: Latest) -> str:
    return f"{verdict(latest.run).headline} {latest.changes.headline}"


def is_fleet(gate: Gate) -> bool:
    return len({row.box for row in gate.rows}) > 1


def fleet_headline(gate: Gate) -> str:
    every = {row.box for row in gate.rows}
    bad = {r.box for r in gate.rows if r.decision == "no-go" or not (r.trial or r.decision == "go")}
    return headlines.of_fleet(len(every - bad), len(every))


def change_lines(changes: Changes) -> list[str]:
    """On a first run every case is new, and only those that failed are worth a line."""
    cases = [each for each in changes.cases if each.failed or not changes.first_run]
    return _first([f"{each}: {each.case}" for each in cases])


def table(gate: Gate) -> list[list[str]]:
    return [["machine", "verdict", "failing steps", "last run", "stack"], *map(_row, gate.rows)]


def _row(row: Row) -> list[str]:
    bound = f"under 1 in {row.bound:,}" if (row.bound or 0) > 1 else "no bound"
    age = "none" if row.age_seconds is None else f"{duration(round(row.age_seconds))} ago"
    return [row.box, row.verdict, bound, age, "a trial: " * row.trial + row.stack]


def objection_lines(gate: Gate) -> list[str]:
    def line(each: Objection) -> str:
        subject = ", ".join(filter(None, [each.box if is_fleet(gate) else "", each.case]))
        time = f", about {duration(each.seconds)}" if each.seconds else ""
        return ": ".join(filter(None, [subject, each.reason + time]))

    return _first(list(dict.fromkeys(map(line, gate.objections))))


def details(gate: Gate, gated: bool) -> list[str]:
    """What goes under the headline. The gate's own has said a lone objection already."""
    lines = objection_lines(gate)
    if not gated:
        return lines
    lines = lines if gate.missing_steps or lines[1:] else []
    commands = [f"to settle it: {each.next}" for each in gate.objections]
    return [gate.question, *lines, *_first(list(dict.fromkeys(commands))), *gate.caveats]


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return lines if more <= 0 else [*lines[:_MOST_LINES], f"and {counted(more, 'more case')}"]


@dataclass(frozen=True)
class Report:
    latest: list[Latest]
    silent: dict[str, str]  # the folders with no latest run, and why
    gate: Gate
    gated: bool  # the gate was asked for, and leads

    @property
    def is_one_run(self) -> bool:
        return len(self.latest) == 1 and not self.silent


def overview(report: Report) -> str:
    gate, gated = report.gate, report.gated
    sections = [[gate.headline, *details(gate, gated)]] if gated else []
    if is_fleet(gate) or not report.is_one_run:
        sections += [[fleet_headline(gate)], text.aligned(table(gate))]
        sections += [] if gated else [details(gate, gated)]
    sections += _one_run(report.latest[0]) if report.is_one_run else map(_brief, report.latest)
    runs = [each.run for each in report.latest]
    failing = [(run, a) for run in runs for a in run.attempts if a.failed and a.fails_run]
    command = gate.objections[0].next if gated and gate.objections else None
    if failing and not gated:
        one = command_line(["repro", "report", str(failing[0][0].folders[0])])
        command = text.next_command(failing[0][1]) if report.is_one_run else one
    sections.append([f"next: {command}"] if command else [])
    return "\n\n".join("\n".join(map(inert, lines)).rstrip() for lines in sections if lines)


def _one_run(latest: Latest) -> list[list[str]]:
    run = latest.run
    return [
        [headline(latest), f"run {run.name}, matrix {run.header.matrix}"],
        change_lines(latest.changes),
        *(
            [text.failures(attempts)]
            for attempts in run.by_key().values()
            if any(attempt.failed and attempt.fails_run for attempt in attempts)
        ),
        text.summary(run, verdict(run), latest.exposure, _EXPOSURE_LINES),
        latest.unreadable,
    ]


def _brief(latest: Latest) -> list[str]:
    lines = change_lines(latest.changes) + verdict(latest.run).caveats
    return [f"{latest.name}: {headline(latest)}", *(f"  {line}" for line in lines)]
