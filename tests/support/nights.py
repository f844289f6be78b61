"""Simulated pairs of runs."""

import numpy as np

from repro.analysis.compare import REGRESSIONS, compare_attempts
from tests.support.runs import CRASH, attempt

KNOWN = [attempt(**CRASH).signature, attempt(**CRASH | {"phase": "exit"}).signature]


def night(random, rates, noise, slowdown=1.0):
    """200 cases. Flaky ones make 20 attempts of 1,000 steps; half of those fail only at exit."""

    def one(number, rate, jitter):
        if rate and number % 2 and random.random() < 1000 * rate:
            return attempt(steps=1000, **CRASH | {"phase": "exit"})
        if rate and not number % 2 and (step := int(random.geometric(rate))) < 1000:
            return attempt(steps=step, **CRASH)
        seconds = np.exp(jitter * random.standard_t(8)) * (slowdown if number == 199 else 1)
        return attempt(steps=1000, step_seconds=seconds, memory_bytes=random.normal(1e9, 2e7))

    return {
        f"case{number}": [one(number, rate, noise[number]) for _ in range(20 if rate else 1)]
        for number, rate in enumerate(rates)
    }


def simulate(nights, seed=0):
    """How often equal nights get a false verdict, and a tenfold rate or half speed is found."""
    random, found = np.random.default_rng(seed), np.zeros(3)
    for _ in range(nights):
        rates = np.zeros(200)
        rates[:20] = np.exp(random.uniform(np.log(2e-5), np.log(5e-4), 20))
        rates[0] = 5e-4
        noise = random.uniform(0.01, 0.05) * random.uniform(0.7, 1.3, 200)
        old = night(random, rates, noise)
        known = dict.fromkeys(old, KNOWN)
        same = compare_attempts(old, night(random, rates, noise), known)
        rates[0] *= 10
        worse = compare_attempts(old, night(random, rates, noise, slowdown=2), known)
        changes = {each.case: each.change for each in worse}
        false = any(each.change in REGRESSIONS for each in same)
        found += [false, changes["case0"] == "rate up", changes["case199"] == "slower"]
    return found / nights
