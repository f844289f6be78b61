"""How much a result rules out."""

import math
from collections.abc import Iterable

import msgspec

from repro.records import Attempt
from repro.wording import counted

CONFIDENCE = 0.95
ASSUMPTION = "Bounds assume that every step (or attempt) fails independently, with the same chance."


class Exposure(msgspec.Struct, frozen=True, gc=False):
    """Faults in training are counted per step. Those at start, check or exit are per attempt."""

    steps: int = 0
    step_failures: int = 0
    attempts: int = 0
    attempt_failures: int = 0

    def __add__(self, other: "Exposure") -> "Exposure":
        return Exposure(
            self.steps + other.steps,
            self.step_failures + other.step_failures,
            self.attempts + other.attempts,
            self.attempt_failures + other.attempt_failures,
        )

    @property
    def failures(self) -> int:
        return self.step_failures + self.attempt_failures

    def __str__(self) -> str:
        per_attempt = statement(self.attempt_failures, self.attempts, "attempt")
        if not self.steps:
            return per_attempt
        per_step = statement(self.step_failures, self.steps, "step")
        if self.attempts == 1 and not self.attempt_failures:
            return per_step
        return f"{per_step}; outside training, {per_attempt}"


def exposure(attempts: Iterable[Attempt]) -> Exposure:
    steps = step_failures = count = attempt_failures = 0
    for attempt in attempts:
        if attempt.ran:
            count += 1
            # Steps that missed the GPU or cuDNN rule nothing out.
            trained = attempt.steps if attempt.outcome != "fallback" else 0
            in_step = attempt.failed and attempt.phase == "training" and trained > 0
            steps += trained + in_step
            step_failures += in_step
            attempt_failures += attempt.failed and not in_step
    return Exposure(steps, step_failures, count, attempt_failures)


def upper_bound(failures: int, trials: int) -> float:
    """The exact (Clopper-Pearson) one-sided bound on the chance of failure per trial."""
    if failures >= trials:
        return 1.0
    if failures == 0:
        return -math.expm1(math.log(1 - CONFIDENCE) / trials)
    from scipy.special import betaincinv

    return float(betaincinv(failures + 1, trials - failures, CONFIDENCE))


def statement(failures: int, trials: int, unit: str) -> str:
    seen = (
        f"{counted(failures, 'failure') if failures else 'no failure'} in {counted(trials, unit)}"
    )
    one_in = int(1 / upper_bound(failures, trials))
    if one_in < 2:
        return seen if failures else f"{seen}, too few for a bound"
    # Rounded down to two digits, so that the claim stays true.
    one_in -= one_in % 10 ** max(0, len(str(one_in)) - 2)
    return f"{seen}: fewer than 1 in {one_in:,}, at {CONFIDENCE:.0%}"
