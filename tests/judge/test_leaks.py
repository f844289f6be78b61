import numpy as np

from repro.judge.samples import find_leak
from repro.records.journal import Sample


def leak(used, steps=2000, cycle=0):
    samples = [Sample(step, 0.0, None, int(used(step)), None) for step in range(1, steps, 5)]
    return find_leak(samples, cycle)


def test_steady_growth_is_a_leak_and_a_settling_cache_is_not():
    noise = np.random.default_rng(0).uniform(0, 2e8, 64)
    assert leak(lambda step: 1e9 + 50_000 * step) == "device memory grows by 50,000 bytes per step"
    assert leak(lambda step: 1e9 + 500_000 * step + noise[step % 64], cycle=64)
    assert not leak(lambda step: 1e9 + noise[step % 64], cycle=64)
    assert not leak(lambda step: 1e9 * (1 - np.exp(-step / 400)))
    assert not leak(lambda step: 2**20 * 2 ** int(np.log2(step)))
    assert not leak(lambda step: 1e6 * min(step, 500), steps=700, cycle=500)
