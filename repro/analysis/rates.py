"""How much a result rules out."""

import math
from collections.abc import Iterable

import msgspec

from repro.common.wording import counted
from repro.records.journal import Attempt

CONFIDENCE = 0.95
MAX_BOUND = 10**8
ASSUMPTION = "Bounds assume that every step (or attempt) fails independently, with the same chance."
# These are no mishap of one step among sound ones, so their steps rule nothing out.
_OF_EVERY_STEP = ("fallback", "leaked", "wrong-result")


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
        if not self.failures:
            return (
                per_step if self.attempts == 1 else f"{per_step}; outside training, {per_attempt}"
            )
        # A bound on the one kind must not read as if the other kind had not struck.
        failed = f"{self.failures:,} of {counted(self.attempts, 'attempt')} failed"
        parts = [per_step] if self.step_failures else []
        if self.attempt_failures:
            parts.append(f"outside training, {per_attempt}")
        return "; ".join([failed, *parts])


def exposure(attempts: Iterable[Attempt]) -> Exposure:
    steps = step_failures = count = attempt_failures = 0
    for attempt in attempts:
        if attempt.ran:
            count += 1
            trained = 0 if attempt.outcome in _OF_EVERY_STEP else attempt.steps
            in_step = attempt.failed and attempt.phase == "training" and trained > 0
            steps += trained + in_step
            step_failures += in_step
            attempt_failures += attempt.failed and not in_step
    return Exposure(steps, step_failures, count, attempt_failures)


def upper_bound(failures: int, trials: int, confidence: float = CONFIDENCE) -> float:
    """The exact (Clopper-Pearson) one-sided bound on the chance of failure per trial."""
    if failures >= trials:
        return 1.0
    if failures == 0:
        return -math.expm1(math.log(1 - confidence) / trials)
    from scipy.special import betaincinv

    return float(betaincinv(failures + 1, trials - failures, confidence))


def steps_needed(one_in: int) -> int:
    """Without a failure, to show fewer than one in so many."""
    return math.floor(math.log(1 - CONFIDENCE) / math.log1p(-1 / one_in)) + 1 if one_in > 1 else 1


def shown_bound(failures: int, trials: int) -> int:
    """Fewer than one in so many fail."""
    return int(1 / upper_bound(failures, trials)) if trials else 0


def interval(failures: int, trials: int) -> tuple[float, float]:
    """Both ends of the exact interval."""
    each_end = (1 + CONFIDENCE) / 2
    return 1 - upper_bound(trials - failures, trials, each_end), upper_bound(
        failures, trials, each_end
    )


def statement(failures: int, trials: int, unit: str) -> str:
    if failures:
        low, high = map(_chance, interval(failures, trials))
        seen = f"{counted(failures, 'failure')} in {counted(trials, unit)}"
        return f"{seen}: about {_chance(failures / trials)} ({low} to {high}, at {CONFIDENCE:.0%})"
    seen, one_in = f"no failure in {counted(trials, unit)}", int(1 / upper_bound(0, trials))
    if one_in < 2:
        return f"{seen}, too few for a bound"
    # Rounded down to two digits, so that the claim stays true.
    one_in -= one_in % 10 ** max(0, len(str(one_in)) - 2)
    return f"{seen}: fewer than 1 in {one_in:,}, at {CONFIDENCE:.0%}"


def _chance(chance: float) -> str:
    return f"{chance:.0%}" if chance >= 0.1 else f"1 in {float(f'{1 / chance:.2g}'):,.0f}"
