"""What changed, the gate and the fleet, in words."""

from repro.analysis.changes import Changes
from repro.analysis.fleet import Box, Fleet
from repro.analysis.gate import Gate, Objection, Row
from repro.analysis.verdict import verdict
from repro.wording import command_line, counted, duration

_MOST_LINES = 30


def headline(box: Box) -> str:
    return f"{verdict(box.run).headline} {box.history.changes.headline}"


def fleet_headline(gate: Gate) -> str:
    boxes = {row.box for row in gate.rows}
    bad = {row.box for row in gate.rows if row.decision != "go"}
    return f"{'NOT GREEN' if bad else 'GREEN'}: {len(boxes - bad)} of {len(boxes)} boxes are green."


def change_lines(changes: Changes) -> list[str]:
    """On a first run every case is new, and only those that failed are worth a line."""
    cases = [each for each in changes.cases if each.failed or not changes.first_run]
    return _first([f"{each}: {each.case}" for each in cases])


def table(gate: Gate) -> list[list[str]]:
    return [["box", "verdict", "failing steps", "last run", "stack"], *map(_row, gate.rows)]


def _row(row: Row) -> list[str]:
    bound = f"under 1 in {row.bound:,}" if (row.bound or 0) > 1 else "no bound"
    age = "none" if row.age_seconds is None else f"{duration(round(row.age_seconds))} ago"
    return [row.box, row.verdict, bound, age, row.stack]


def objection_lines(fleet: Fleet, gate: Gate) -> list[str]:
    def line(each: Objection) -> str:
        subject = ", ".join(filter(None, ["" if fleet.is_one_run else each.box, each.case]))
        time = f", about {duration(each.seconds)}" if each.seconds else ""
        return ": ".join(filter(None, [subject, each.reason + time]))

    return _first(list(map(line, gate.objections)))


def details(fleet: Fleet, gate: Gate, gated: bool) -> list[str]:
    """What goes under the headline. The gate's own has said a lone objection already."""
    lines = objection_lines(fleet, gate)
    if not gated:
        return lines
    return (lines if gate.missing_steps or len(lines) > 1 else []) + gate.caveats


def next_command(fleet: Fleet, gate: Gate) -> str | None:
    """To make the missing steps."""
    curable = [each for each in gate.objections if each.seconds or not each.missing_steps]
    lacking = [box for box in fleet.boxes for each in curable if each.box == box.name]
    if gate.decision != "not enough evidence" or not lacking:
        return None
    run = lacking[0].run
    tier = "cpu" if {case.tier for case in run.cases.values()} == {"cpu"} else "gpu"
    # With the interpreters and packages that make it the same stack.
    used = next((attempt.rerun for attempt in run.attempts if attempt.rerun), "")
    start = used.rpartition(" -m ")[0] or command_line(
        ["repro", "run", f"--matrix={run.header.matrix}"]
    )
    more = [f"--results={run.folders[0].parent}", *[f"--bound={gate.bound}"] * bool(gate.bound)]
    history = lacking[0].folders[-1]
    more += [f"--history={history}"] * bool(gate.bound and history != run.folders[0].parent)
    return f"{start} -m {tier} {command_line(more)}"


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return lines if more <= 0 else [*lines[:_MOST_LINES], f"and {counted(more, 'more case')}"]
