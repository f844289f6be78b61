"""Compare two runs: what changed in the stack, and what became of each case."""

import dataclasses
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from repro.analysis import headlines
from repro.analysis.question import same_matrix
from repro.analysis.rates import exposure
from repro.analysis.verdict import verdict
from repro.analysis.worth import stack_differences
from repro.common.errors import NothingToRunError
from repro.common.wording import size
from repro.outcomes.vocabulary import Signature
from repro.records.journal import Attempt
from repro.store.finding import find
from repro.store.run import Run, load_run
from repro.watch.calls import by_layer, describe, layer_of
from repro.worker.protocol import Call

Difference = Literal[
    "new failure",
    "other cause",
    "missing",
    "other calls",
    "rate up",
    "slower",
    "more memory",
    "fixed",
    "inconclusive",
    "new case",
    "unchanged",
]
REGRESSIONS = (
    "new failure",
    "other cause",
    "missing",
    "other calls",
    "rate up",
    "slower",
    "more memory",
)
Attempts = Mapping[str, Sequence[Attempt]]

# The chance of any false verdict in a whole comparison, by kind: together under 5%.
_RATE_ALPHA, _SPEED_ALPHA, _MEMORY_ALPHA = 0.025, 0.01, 0.01
_FIXED_ALPHA = 0.05
_SMALLEST_RATIO = 1.1
# Noise on a log scale, assumed where there are too few cases to measure it.
_ASSUMED_NOISE, _ENOUGH_CASES = 0.15, 8


class CaseChange(msgspec.Struct, frozen=True):
    case: str
    change: Difference
    detail: str = ""


class Comparison(msgspec.Struct, frozen=True):
    regression: bool
    stack: list[str]
    problems: list[str]
    cases: list[CaseChange]
    calls: list[str] = []  # the recurrent calls of watched programs that went or came

    @property
    def headline(self) -> str:
        return headlines.of_comparison(self.regression, Counter(case.change for case in self.cases))


def compare(
    old: Run, new: Run, known: Mapping[str, Sequence[Signature]] | None = None
) -> Comparison:
    """`known` is what each case has shown before, if that is more than `old` alone."""
    before = old.by_key()
    cases = compare_attempts(before, new.by_key(), known or known_failures([old]))
    edited = {
        attempt.key
        for attempt in new.attempts
        if not (own := new.cases[attempt.case]).has_job_of(old.cases.get(attempt.case, own))
    }
    cases = [_of_edited_case(each) if each.case in edited else each for each in cases]
    problems = list(new.problems)
    if not any(attempt.ran or attempt.excuse == "enough" for attempt in new.attempts):
        problems.append("nothing ran")
    return Comparison(
        regression=bool(problems) or any(case.change in REGRESSIONS for case in cases),
        stack=stack_differences(*([a.stack for a in run.attempts if a.ran] for run in (old, new))),
        problems=problems,
        cases=cases,
        calls=[
            line
            for key, own in new.by_key().items()
            for line in _calls(key, before.get(key, []), own)
        ],
    )


def _calls(key: str, old: Sequence[Attempt], new: Sequence[Attempt]) -> Iterator[str]:
    sides = [by_layer([call for each in side for call in each.calls]) for side in (old, new)]
    then, now = ({_setting(calls[0]): describe(calls) for calls in side} for side in sides)
    for word, own, other in [("was", then, now), ("is now", now, then)] if then and now else []:
        yield from (f"{key} {word} {own[each]}" for each in own if each not in other)


def _setting(call: Call, **ignored: object) -> Call:
    """Without its sizes, and what older releases did not record."""
    plain: Any = {"why_not": None, "left_out": (), "sequences": True, "go_backwards": False}
    return dataclasses.replace(layer_of(call), reset_after=True, **plain | ignored)


def _lost(old: Sequence[Attempt], new: Sequence[Attempt]) -> str | None:
    """What the same layer no longer has."""
    then, now = ({_setting(call) for each in side for call in each.calls} for side in (old, new))
    for call in then - now:
        if call.mask != "none" and _setting(call, mask="none") in now:
            return "a layer no longer gets its mask"
        if call.cudnn and _setting(call, cudnn=False) in now:
            return "a layer no longer goes through cuDNN"
    return None


def known_failures(runs: Iterable[Run]) -> dict[str, list[Signature]]:
    """By case id, on whatever stack: comparing stacks is what they are for."""
    known: dict[str, set[Signature]] = defaultdict(set)
    for attempt in (attempt for run in runs for attempt in run.attempts if attempt.failed):
        known[attempt.key].add(attempt.signature)
    return {key: list(signatures) for key, signatures in known.items()}


def runs_before(run: Run, *results: Path) -> list[list[Path]]:
    """In these folders, or else beside it."""
    found = find(*results) if results else find(*{each.parent for each in run.folders}, depth=2)
    return [each for each in found.runs if found.headers[each[0]].started < run.header.started]


def last_good(results: Path, new: Run) -> Run:
    """It must show that all of what `new` is meant to run was good."""
    tiers = {case.tier for case in new.cases.values()}
    for old in map(load_run, reversed(runs_before(new, results))):
        if (
            same_matrix(old.header.matrix, new.header.matrix)
            and tiers <= {case.tier for case in old.cases.values()}
            and (not old.is_partial or (new.is_partial and new.cases.keys() <= old.cases.keys()))
            and not any(attempt.excuse == "baseline" for attempt in old.attempts)
            and verdict(old).exit_code == 0
        ):
            return old
    raise NothingToRunError(
        f"{results}: no earlier run of this whole matrix passed without a baseline"
    )


def _of_edited_case(found: CaseChange) -> CaseChange:
    """Passes of other work do not show that a failure has gone."""
    change = "inconclusive" if found.change == "fixed" else found.change
    return CaseChange(found.case, change, f"{found.detail} (the case itself was changed)".strip())


def compare_attempts(
    old: Attempts, new: Attempts, known: Mapping[str, Sequence[Signature]]
) -> list[CaseChange]:
    both = [key for key in new if key in old]
    flaky = sum(any(a.failed for a in [*old[key], *new[key]]) for key in both)
    slower = _grown(old, new, "step_seconds", _SPEED_ALPHA)
    larger = _grown(old, new, "memory_bytes", _MEMORY_ALPHA)
    changes = []
    for key in {**new, **old}:
        before, after = old.get(key, []), new.get(key, [])
        change, detail = _failures(before, after, known.get(key, []), _RATE_ALPHA / max(1, flaky))
        if change not in REGRESSIONS and (lost := _lost(before, after)):
            change, detail = "other calls", lost
        elif change not in REGRESSIONS and key in slower:
            change, detail = "slower", "{:.3g} s -> {:.3g} s per step".format(*slower[key])
        elif change not in REGRESSIONS and key in larger:
            change, detail = "more memory", " -> ".join(map(size, larger[key]))
        changes.append(CaseChange(key, change, detail))
    order = get_args(Difference).index
    return sorted(changes, key=lambda case: order(case.change))


def _failures(
    old: Sequence[Attempt], new: Sequence[Attempt], known: Sequence[Signature], alpha: float
) -> tuple[Difference, str]:
    before, after = exposure(old), exposure(new)
    unseen = [a for a in new if a.failed and not a.is_among(known)]
    was_there = before.attempts or any(attempt.excuse == "enough" for attempt in old)
    if not was_there:  # a new case may declare its failure
        unseen = [a for a in unseen if a.excuse != "expected"]
    if unseen:
        return "other cause" if before.failures else "new failure", str(unseen[0].signature)
    if new and new[0].excuse == "enough":
        return "unchanged", str(new[0].reason)
    cut = [a for a in new if a.fails_run and not a.ran]
    if cut or (was_there and not after.attempts):
        return "missing", next((a.reason or "" for a in cut or new), "it is not in the new run")
    if not was_there:
        return ("new case", str(after)) if after.attempts else ("unchanged", "left out of both")
    if not (before.failures or after.failures):
        return "unchanged", str(after)

    rates = [
        ((before.step_failures, before.steps), (after.step_failures, after.steps), "steps"),
        (
            (before.attempt_failures, before.attempts),
            (after.attempt_failures, after.attempts),
            "attempts",
        ),
    ]
    rates = [rate for rate in rates if rate[0][0] or rate[1][0]]
    detail = "; ".join(
        f"{was[0]} in {was[1]:,} {unit} -> {now[0]} in {now[1]:,}" for was, now, unit in rates
    )
    if any(_chance_of_rise(was, now) < alpha / len(rates) for was, now, _ in rates):
        return "rate up", detail
    if not after.failures:
        gone = all(_chance_of_rise(now, was) <= _FIXED_ALPHA for was, now, _ in rates)
        return (
            ("fixed", detail) if gone else ("inconclusive", f"{detail}: too few to call it fixed")
        )
    return "unchanged" if before.failures else "inconclusive", detail


def _chance_of_rise(before: tuple[int, int], after: tuple[int, int]) -> float:
    """Fisher's exact test: how often equal rates would put this many of the failures in `after`."""
    from scipy.stats import hypergeom

    if not (after[0] and before[1]):
        return 1.0
    return float(hypergeom.sf(after[0] - 1, before[1] + after[1], before[0] + after[0], after[1]))


def _grown(
    old: Attempts, new: Attempts, field: str, alpha: float
) -> dict[str, tuple[float, float]]:
    """Cases whose measure rose by more than noise explains, with both medians.

    A night has one attempt per case, so noise is measured across cases: the spread of their
    ratios around the common one. A case's own repeats can only widen it.
    """
    logs = {
        key: [
            [math.log(v) for a in run[key] if a.outcome == "passed" and (v := getattr(a, field))]
            for run in (old, new)
        ]
        for key in new
        if key in old
    }
    logs = {key: sides for key, sides in logs.items() if all(sides)}
    if not logs:
        return {}
    from scipy.stats import t

    medians = {key: [statistics.median(side) for side in sides] for key, sides in logs.items()}
    rises = {key: after - before for key, (before, after) in medians.items()}
    noise, critical = _ASSUMED_NOISE, float(t.isf(alpha / len(logs), 1000))
    if len(logs) >= _ENOUGH_CASES:
        centre = statistics.median(rises.values())
        noise = 1.4826 * statistics.median(abs(rise - centre) for rise in rises.values())
        # Few degrees of freedom, because timing noise has heavy tails.
        critical = float(t.isf(alpha / len(logs), min(len(logs) / 2, 10)))
    grown = {}
    for key, rise in rises.items():
        own = math.hypot(*(statistics.stdev(s) / len(s) ** 0.5 for s in logs[key] if len(s) > 1))
        if rise > max(math.log(_SMALLEST_RATIO), critical * max(noise, own)):
            grown[key] = math.exp(medians[key][0]), math.exp(medians[key][1])
    return grown
