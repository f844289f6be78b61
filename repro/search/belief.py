"""Bisect's reasoning: a probability for each version, and what to try next. Pure functions.

Versions before the first bad one never show the failure. Each bad one shows it with a chance
of its own: an unknown base rate that all share, times an unknown factor. Or the fault is sure,
and every bad one always shows it. The ends are not
taken on trust: that the good one fails, or the bad one does not, starts as likely as any version.
"""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# Down to 0.5%, so that the confidence still holds for a fault that shows once in 100 attempts.
_BASES = np.append(np.geomspace(0.005, 1, 22), 1)
_FACTORS = np.linspace(0.33, 0.97, 6)
_RATES = np.vstack([_BASES[:-1, None] * _FACTORS, np.full_like(_FACTORS, 0.9999)])
_SURE = 0.35  # the share of faults that are taken to be so. With more, frequent ones pass for sure.
_PRIOR = np.append(np.full(22, (1 - _SURE) / 22), _SURE)
_HORIZONS = np.unique(np.geomspace(1, 1500, 24).round())
# These only choose the next test, and were tuned in benchmarks/bisect_search.py. A prior that
# favoured high rates would shorten searches further, but make the confidence false for rare faults.
_OPTIMISM = _BASES**0.7
_SWITCH_WEIGHT = 2.0  # looking one step ahead undervalues staying put
_ROUND_WEIGHT = 0.05
_RATE_WEIGHT = 0.9
_RIVAL_WEIGHT = 0.9


class Tally(NamedTuple):
    passed: int = 0
    failed: int = 0
    skipped: bool = False


class Answer(NamedTuple):
    """The first bad index is from `low` to `high`. The number of versions stands for "none"."""

    low: int
    high: int
    confidence: float


@dataclass(frozen=True)
class Belief:
    tallies: Sequence[Tally]
    joint: Array  # by first bad index and base rate
    factors: Array  # by version, base rate and factor, if that version is bad

    @property
    def probabilities(self) -> Array:
        result: Array = self.joint.sum(1)
        return result


def believe(tallies: Sequence[Tally]) -> Belief:
    passed, failed = (np.array([each[i] for each in tallies], float)[:, None, None] for i in (0, 1))
    log_likelihood = failed * np.log(_RATES) + passed * np.log1p(-_RATES)
    peak = log_likelihood.max(2, keepdims=True)
    factors = np.exp(log_likelihood - peak)
    if_bad = peak[..., 0] + np.log(factors.mean(2))

    count = len(tallies)
    log_joint = np.zeros((count + 1, len(_BASES)))
    log_joint[:count] = np.cumsum(if_bad[::-1], axis=0)[::-1]
    first_failure = next((i for i, tally in enumerate(tallies) if tally.failed), count)
    log_joint += np.log(_PRIOR)
    log_joint[first_failure + 1 :] = -np.inf
    joint = np.exp(log_joint - log_joint.max())
    return Belief(tallies, joint / joint.sum(), factors / factors.sum(2, keepdims=True))


def best_answer(belief: Belief) -> Answer:
    """No test tells apart the candidates on either side of a skipped version, so they are one."""
    answers, low, probabilities = [], 0, belief.probabilities
    for index in range(len(probabilities)):
        if not _untestable(belief, index):
            possible = [i for i in range(low, index + 1) if probabilities[i] > 0] or [index]
            mass = float(probabilities[low : index + 1].sum())
            answers.append(Answer(possible[0], possible[-1], min(mass, 1.0)))
            low = index + 1
    return max(answers, key=lambda answer: answer.confidence)


def choose(
    belief: Belief,
    current: int | None,
    switch_cost: float,
    confidence: float,
    only: int | None = None,
) -> tuple[int, int]:
    """The version that gives most information for its cost, and the most attempts to make.

    They stop at the first failure.
    """
    count, joint = len(belief.tallies), belief.joint * _OPTIMISM
    joint /= joint.sum()
    # Attempts stop at the first failure, so a horizon's cost is an expectation.
    survival = (1 - _RATES[..., None]) ** _HORIZONS
    clean = np.einsum("vbf,bfh->vbh", belief.factors, survival)
    spent = np.einsum("vbf,bfh->vbh", belief.factors, (1 - survival) / _RATES[..., None])
    bad = np.cumsum(joint, axis=0)[:count, :, None]  # by version and base rate
    chance_bad = bad.sum(1)
    attempts = (bad * spent).sum(1) + (1 - chance_bad) * _HORIZONS
    surprise = _entropy((bad * (1 - clean)).sum(1))

    about_rate_too = surprise - (bad * _entropy(clean)).sum(1)
    about_version = surprise.copy()
    for first, probability in enumerate(joint.sum(1)[:count]):
        if probability > 1e-5:
            clean_if_first = np.einsum("b,vbh->vh", joint[first] / probability, clean[first:])
            about_version[first:] -= probability * _entropy(clean_if_first)
    information = about_version + _RATE_WEIGHT * (about_rate_too - about_version)

    switches = (
        np.where(np.arange(count) == current, _ROUND_WEIGHT, 1)[:, None]
        * switch_cost
        * _SWITCH_WEIGHT
    )
    value = information / (switches + attempts)
    value[[_untestable(belief, index) for index in range(count)]] = -np.inf
    version = int(value.max(1).argmax()) if only is None else only

    # Once there, the switch is paid: go on while passes are worth what another version would be.
    rival = np.delete(value, version, axis=0).max(initial=0)
    gain = information[version] - _RIVAL_WEIGHT * rival * attempts[version]
    most = int(_HORIZONS[gain.argmax() if only is None else value[version].argmax()])

    def settles(passes: int) -> bool:
        tallies, before = list(belief.tallies), belief.tallies[version]
        tallies[version] = before._replace(passed=before.passed + passes)
        return best_answer(believe(tallies)).confidence >= confidence

    return version, bisect.bisect(range(1, most), False, key=settles) + 1 if settles(most) else most


def _untestable(belief: Belief, index: int) -> bool:
    return index < len(belief.tallies) and belief.tallies[index].skipped


def _entropy(chance: Array) -> Array:
    chance = np.clip(chance, 1e-12, 1 - 1e-12)
    result: Array = -chance * np.log(chance) - (1 - chance) * np.log1p(-chance)
    return result
