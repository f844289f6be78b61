"""The geometry of the report's SVG plots."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from repro.analysis.evidence import Digest
from repro.common.wording import size
from repro.store.run import Run
from repro.worker.protocol import Differed

WIDTH, HEIGHT = 200, 44
_MOST_CHARTS = 60
_TIMELINE_WIDTH = 760


@dataclass(frozen=True)
class Line:
    points: str
    top: str  # the label of the y axis, which starts at zero


@dataclass(frozen=True)
class Chart:
    case: str
    steps: int
    time: Line
    memory: Line | None
    memory_kind: str


@dataclass(frozen=True)
class Timeline:
    run_width: float
    # For each model and framework, stretches of runs with one status: first, length, status.
    rows: dict[str, list[tuple[int, int, str]]]
    driver_changes: list[tuple[int, Digest, str]]  # with the driver before


def charts(run: Run) -> list[Chart]:
    """Failed attempts first, then the longest."""
    attempts = [attempt for attempt in run.attempts if len(attempt.samples) >= 3]
    attempts.sort(key=lambda attempt: (not attempt.failed, -attempt.steps))
    result = []
    for attempt in list({a.key: a for a in reversed(attempts)}.values())[::-1][:_MOST_CHARTS]:
        samples = attempt.samples
        times = [
            (b.step, (b.seconds - a.seconds) / (b.step - a.step)) for a, b in pairwise(samples)
        ]
        device = [(s.step, float(s.device_bytes)) for s in samples if s.device_bytes]
        memory = device or [(s.step, float(s.host_bytes)) for s in samples if s.host_bytes]
        result.append(
            Chart(
                attempt.key,
                attempt.steps,
                _line(times, lambda top: f"{top * 1000:,.1f} ms"),
                _line(memory, size) if memory else None,
                "device" if device else "host",
            )
        )
    return result


def _line(series: Sequence[tuple[int, float]], label: Callable[[float], str]) -> Line:
    last, top = series[-1][0], max(value for _, value in series) or 1.0
    points = (f"{WIDTH * x / last:.1f},{HEIGHT - (HEIGHT - 3) * y / top:.1f}" for x, y in series)
    return Line(" ".join(points), label(top))


@dataclass(frozen=True)
class Bar:
    label: str
    length: float  # this and `limit` run from 0 to 1, on a scale of powers of ten
    limit: float
    figure: str


def difference_bars(run: Run) -> dict[str, list[Bar]]:
    """For each case that was compared with a record: its outputs in turn, then its gradients."""

    def scaled(share: float) -> float:
        return round((math.log10(min(max(share, 1e-8), 10)) + 8) / 9, 3)

    def bar(each: Differed) -> Bar:
        figure = f"{each.difference:.2g}" if each.difference < 1e9 else "another shape, or NaN"
        return Bar(f"{each.layer} {each.part}", scaled(each.difference), scaled(each.limit), figure)

    return {
        attempt.key: list(map(bar, attempt.watched.differences))
        for attempt in sorted(run.attempts, key=lambda each: each.failed)
        if attempt.watched and attempt.watched.differences
    }


def timeline(runs: Sequence[Digest]) -> Timeline:
    rows: dict[str, list[tuple[int, int, str]]] = {row: [] for row in sorted(runs[-1].statuses)}
    changes, driver = [], ""
    for index, run in enumerate(runs):
        for row, stretches in rows.items():
            if status := run.statuses.get(row):
                first, length, previous = stretches[-1] if stretches else (0, 0, "")
                if previous == status and first + length == index:
                    stretches[-1] = first, length + 1, status
                else:
                    stretches.append((index, 1, status))
        if driver and run.drivers and run.drivers != driver:
            changes.append((index, run, driver))
        driver = run.drivers or driver
    return Timeline(min(24.0, _TIMELINE_WIDTH / len(runs)), rows, changes)
