"""Triage on simulated faults: `python -m benchmarks.triage`.

The changes are those of changes.toml, of which one to three stop the fault. The others leave its
rate alone. The rival gives every change the same number of attempts, and says "stops" if all pass.
"""

import random
import statistics

from repro.search.triage.changes import changes
from repro.search.triage.trial import Arm, Trial

TRIAGES = 4000
VALUES = [len(change.shares) or 1 for change in changes().values()]


def simulate(seed):
    """The rate, how many changes are true, a false stop, all true ones found, and the attempts."""
    chance = random.Random(seed)
    rate, attempts = 10 ** chance.uniform(-1, 0), []
    true = set(chance.sample(range(len(VALUES)), chance.randint(1, 3)))

    def attempt(number=None):
        attempts.append(number)
        return "shows" if number not in true and chance.random() < rate else "clears"

    def changed(number):  # a smaller size does half the work
        return attempt(number), 0.5 if VALUES[number] > 1 else 1.0

    trial = Trial([Arm(values) for values in VALUES], tests=sum(VALUES))
    trial.run(attempt, changed)
    stops = {number for number, arm in enumerate(trial.arms) if arm.verdict == "stops"}
    return rate, len(true), bool(stops - true), true <= stops, len(attempts)


def main():
    results = [simulate(seed) for seed in range(TRIAGES)]
    *_, false, found, attempts = (statistics.mean(each) for each in zip(*results, strict=True))
    right = statistics.mean(all_found and not wrong for _, _, wrong, all_found, _ in results)
    print(f"a false stop in {false:.1%}; every true one found in {found:.1%}")
    print(f"wholly right in {right:.1%}, with {attempts:.0f} attempts")

    def fixed_right(count):
        return statistics.mean(
            (1 - (1 - rate) ** count) ** (len(VALUES) - true) for rate, true, *_ in results
        )

    count = next(count for count in range(1, 1000) if fixed_right(count) >= right)
    fixed = count * (len(VALUES) + 1)
    print(
        f"a fixed count as often right: {count} each, {fixed} in all; ratio {attempts / fixed:.2f}"
    )


if __name__ == "__main__":
    main()
