"""The one rule for which stored attempts count.

An attempt is evidence only for the same case, on the same stack and interpreter, in the runs that
were asked about. A fault, once seen, is never dropped: an excuse keeps a run green, and no more.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Literal

from repro.cases.case import Case
from repro.records import Attempt, Stack
from repro.store.run import Run
from repro.vocabulary import Signature

Bearing = Literal["shows", "clears", "other", "none"]
_RECORDED_LATER = ("cublas", "interpreter", "variables")


def evidence(run: Run, case: Case, stacks: Collection[Stack]) -> list[Attempt]:
    """The run's attempts that did this case's work on one of these stacks, whatever their ids."""
    same = {id for id, other in run.cases.items() if same_work(other, case)}
    return on_stacks((attempt for attempt in run.attempts if attempt.case in same), stacks)


def same_work(one: Case, other: Case) -> bool:
    return one == other or (one.tier, one.fingerprint) == (other.tier, other.fingerprint)


def on_stacks(attempts: Iterable[Attempt], stacks: Collection[Stack]) -> list[Attempt]:
    return [a for a in attempts if a.ran and any(same_stack(a.stack, each) for each in stacks)]


@lru_cache(maxsize=1024)
def same_stack(one: Stack, other: Stack) -> bool:
    return not stack_differences([one], [other])


def same_machine(one: Stack, other: Stack) -> bool:
    """The same card, driver and system, whatever ran on them."""
    return (one.gpu, one.driver, one.os) == (other.gpu, other.driver, other.os)


def stack_differences(old: Sequence[Stack], new: Sequence[Stack]) -> list[str]:
    """Another host, or another card of the same model, is no difference."""
    recorded = all(stack.variables is not None for stack in [*old, *new])
    before, after = (_parts(stacks, recorded) for stacks in (old, new))
    return [
        f"{name}: {', '.join(sorted(before[name])) or 'none'} -> "
        f"{', '.join(sorted(after[name])) or 'none'}"
        for name in {**before, **after}
        if before[name] != after[name]
    ]


def _parts(stacks: Sequence[Stack], recorded: bool) -> dict[str, set[str]]:
    parts: dict[str, set[str]] = defaultdict(set)
    for stack in {each.anywhere for each in stacks}:
        for field in Stack.__struct_fields__:
            value = getattr(stack, field) if recorded or field not in _RECORDED_LATER else None
            if field == "variables":
                for name, _, setting in (each.partition("=") for each in value or ()):
                    parts[name].add(setting)
            else:
                parts[field] |= {value} if value else set()
    return parts


def bearing(attempt: Attempt, case: Case, chased: Signature | None) -> Bearing:
    """What an attempt says of the failure that a search is chasing, or of any if that is None."""
    if attempt.failed:
        return "shows" if chased and attempt.shows(chased) else "other"
    had_no_chance = attempt.cut_short or (chased and chased.needs_check and case.skips_check)
    return "clears" if attempt.ran and not had_no_chance else "none"


def known_failures(runs: Iterable[Run]) -> dict[str, list[Signature]]:
    """By case id, on whatever stack: comparing stacks is what they are for."""
    known: dict[str, set[Signature]] = defaultdict(set)
    for run in runs:
        for attempt in run.attempts:
            if attempt.failed:
                known[attempt.key].add(attempt.signature)
    return {key: list(signatures) for key, signatures in known.items()}


def can_stand_for(old: Run, new: Run) -> bool:
    """Whether `old`, if it passed, shows that all of what `new` is meant to run was good."""
    if any(attempt.excuse == "baseline" for attempt in old.attempts):
        return False
    tiers = [{case.tier for case in run.cases.values()} for run in (old, new)]
    if not tiers[1] <= tiers[0]:
        return False
    return not old.is_partial or (new.is_partial and new.cases.keys() <= old.cases.keys())
