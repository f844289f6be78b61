"""`repro report` as text: one run, or a fleet. What changed comes before any traceback."""

from repro.analysis.fleet import Box, Fleet
from repro.analysis.gate import Gate
from repro.analysis.verdict import verdict
from repro.report import gate as words
from repro.report import text
from repro.wording import command_line, inert

_EXPOSURE_LINES = 30


def overview(fleet: Fleet, gate: Gate, gated: bool) -> str:
    lead = [[gate.headline, *words.details(fleet, gate, gated)]] if gated else []
    sections = _one_run(fleet.boxes[0]) if fleet.is_one_run else _fleet(fleet, gate, gated)
    failing = [(b, a) for b in fleet.boxes for a in b.run.attempts if a.failed and a.fails_run]
    command = words.next_command(fleet, gate) if gated else None
    if failing:
        one = command_line(["repro", "report", str(failing[0][0].run.folders[0])])
        command = text.next_command(failing[0][1]) if fleet.is_one_run else one
    sections = [*lead, *sections, [f"next: {command}"] if command else []]
    return "\n\n".join("\n".join(map(inert, lines)).rstrip() for lines in sections if lines)


def _one_run(box: Box) -> list[list[str]]:
    run, history = box.run, box.history
    return [
        [words.headline(box), f"run {run.name}, matrix {run.header.matrix}"],
        words.change_lines(history.changes),
        *(
            [text.failures(attempts)]
            for attempts in run.by_key().values()
            if any(attempt.failed and attempt.fails_run for attempt in attempts)
        ),
        text.summary(run, verdict(run), history.exposure(run), _EXPOSURE_LINES),
        history.unreadable,
    ]


def _fleet(fleet: Fleet, gate: Gate, gated: bool) -> list[list[str]]:
    return [
        [words.fleet_headline(gate)],
        text.aligned(words.table(gate)),
        [] if gated else words.details(fleet, gate, gated),
        *(
            [
                f"{box.name}: {words.headline(box)}",
                *(f"  {line}" for line in words.change_lines(box.history.changes)),
                *(f"  {line}" for line in verdict(box.run).caveats),
            ]
            for box in fleet.boxes
        ),
    ]
