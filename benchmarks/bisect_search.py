"""Simulated searches over 32 versions: `python -m benchmarks.bisect_search [SEARCHES]`.

The first bad version is uniform. The base chance of failure is log-uniform over the given range,
times 0.3 to 1 for each bad version; in the first row, a bad version always fails.
Cost = 10 x switches + attempts, and a round stops at its
first failure.
"""

import sys
from collections import Counter

import numpy as np

from repro.search.belief import Tally, believe, best_answer, choose

VERSIONS, SWITCH_COST, CONFIDENCE = 32, 10, 0.95


def search(random, low, high):
    first_bad = random.integers(1, VERSIONS)
    base = np.exp(random.uniform(np.log(low), np.log(high)))
    rates = base * random.uniform(0.3, 1, VERSIONS) * (np.arange(VERSIONS) >= first_bad)
    rates = np.ceil(rates) if low == 1 else rates
    tallies, current, totals = [Tally()] * VERSIONS, None, Counter()
    while (answer := best_answer(belief := believe(tallies))).confidence < CONFIDENCE:
        version, attempts = choose(belief, current, SWITCH_COST, CONFIDENCE)
        first_failure = random.geometric(rates[version]) if rates[version] else np.inf
        attempts, failed = min(attempts, first_failure), first_failure <= attempts
        before = tallies[version]
        tallies[version] = Tally(before.passed + attempts - failed, before.failed + failed)
        switched, current = version != current, version
        totals.update(
            switches=switched, cost=SWITCH_COST * switched + attempts, rounds=1, attempts=attempts
        )
    totals.update(right=answer.low == first_bad, claimed=answer.confidence)
    return totals


def simulate(searches, low, high, seed=0):
    random = np.random.default_rng(seed)
    results = [search(random, low, high) for _ in range(searches)]
    return {key: float(np.mean([each[key] for each in results])) for key in results[0]}


if __name__ == "__main__":
    for low, high in [(1, 1), (0.05, 1.0), (0.01, 0.05)]:
        mean = simulate(int(sys.argv[1]) if sys.argv[1:] else 1000, low, high)
        print(
            f"rates {low:.0%} to {high:.0%}: {mean['right']:.1%} right "
            f"(claimed {mean['claimed']:.1%}), {mean['switches']:.1f} switches, "
            f"{mean['attempts']:.1f} attempts, cost {mean['cost']:.0f}, {mean['rounds']:.0f} rounds"
        )
