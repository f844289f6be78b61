"""What an attempt's samples show: its speed, its memory, and a leak."""

import statistics
from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from repro.common.wording import MIB
from repro.records.journal import Sample

_STORED_SAMPLES = 16
_WINDOWS = 6
_MIN_WINDOW_STEPS = 5
_MIN_GROWTH = 8 * MIB
_MIN_PER_STEP = 4096
_SERIES = {"device_bytes": "device", "card_bytes": "GPU", "host_bytes": "host"}


def peak_memory(samples: list[Sample]) -> int | None:
    return max((s.device_bytes or s.host_bytes or 0 for s in samples), default=0) or None


def step_seconds(samples: list[Sample]) -> float | None:
    """The median, after the steps that warm up."""
    steady = samples[max(1, len(samples) // 10) :]
    times = [(b.seconds - a.seconds) / (b.step - a.step) for a, b in pairwise(steady)]
    return statistics.median(times) if len(times) >= 5 else None


def thinned(samples: list[Sample]) -> list[Sample]:
    """Evenly spread over the steps, with time counted from the first."""
    if not samples:
        return []
    last, origin = samples[-1].step, samples[0].seconds
    kept = {-(-sample.step * _STORED_SAMPLES // last): sample for sample in samples}
    return [replace(s, seconds=round(s.seconds - origin, 5)) for s in kept.values()]


def find_leak(samples: Sequence[Sample], cycle: int) -> str | None:
    """`cycle` is how many steps it takes to meet every length: until then caches rightly grow."""
    for field, name in _SERIES.items():
        series = [(s.step, value) for s in samples if (value := getattr(s, field)) is not None]
        if per_step := _steady_growth(series, cycle):
            return f"{name} memory grows by {per_step:,.0f} bytes per step"
    return None


def _steady_growth(series: list[tuple[int, int]], cycle: int) -> float | None:
    last = series[-1][0] if series else 0
    first = max(last // 4, cycle + 10)
    width = (last - first) // _WINDOWS
    if width < _MIN_WINDOW_STEPS:
        return None
    # Each window's lowest point: what a long batch takes and gives back does not count.
    floors = [
        min(((used, step) for step, used in series if start < step <= start + width), default=None)
        for start in range(first, first + _WINDOWS * width, width)
    ]
    points = [floor for floor in floors if floor]
    if len(points) < _WINDOWS:
        return None
    growth = points[-1][0] - points[0][0]
    per_step = growth / (points[-1][1] - points[0][1])
    rises = [after[0] - before[0] for before, after in pairwise(points)]
    # A cache grows in jumps, or ever more slowly. A leak adds its share in every window.
    steady = min(rises) >= 0.4 * growth / len(rises)
    return per_step if steady and growth >= _MIN_GROWTH and per_step >= _MIN_PER_STEP else None
