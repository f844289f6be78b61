"""What is kept of an attempt's samples."""

import statistics
from itertools import pairwise

from msgspec.structs import replace

from repro.records import Sample

_STORED_SAMPLES = 16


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
