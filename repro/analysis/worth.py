"""What one attempt is worth as evidence, and on which stacks. Nothing else decides this."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import Literal

import msgspec
from msgspec.structs import asdict

from repro.cases.case import Case
from repro.outcomes.vocabulary import Signature, causes
from repro.records.journal import Attempt, Stack
from repro.store.run import Run

# Another machine, or another card of the same model, is no other stack.
_NO_PART = ("host", "gpu_uuid", "variables")
_OF_THE_MACHINE = ("gpu", "driver", "os")
# What an attempt says of the failure that a search is chasing.
Bearing = Literal["shows", "clears", "other", "none"]
NO_STEPS = "it counted no step; give it a `progress` pattern"
OLDER = "steps that an older release stored count only against crashes"
UNCONFIRMED = "steps whose dropout this release cannot repeat count only against crashes"


def same_stack(one: Stack, other: Stack) -> bool:
    return one == other or not _differences(frozenset([one]), frozenset([other]))


def may_be_same_stack(failed: Stack, stack: Stack) -> bool:
    """A program that was not watched, or took its machine down, has named no framework."""
    if bool(failed.framework) == bool(stack.framework):
        return same_stack(failed, stack)
    return all(getattr(failed, part) == getattr(stack, part) for part in _OF_THE_MACHINE)


def stack_differences(old: Sequence[Stack], new: Sequence[Stack]) -> list[str]:
    return list(_differences(frozenset(old), frozenset(new)))


@lru_cache(maxsize=4096)
def _differences(old: frozenset[Stack], new: frozenset[Stack]) -> tuple[str, ...]:
    whole = all(stack.is_whole for stack in old | new)
    before, after = ([_parts(stack, whole) for stack in side] for side in (old, new))

    def values(side: list[dict[str, str]], name: str) -> str:
        return ", ".join(sorted({parts[name] for parts in side if name in parts})) or "none"

    names = {name for parts in before + after for name in parts}
    ordered = [name for name in Stack.__struct_fields__ if name in names]
    return tuple(
        f"{name}: {values(before, name)} -> {values(after, name)}"
        for name in ordered + sorted(names - set(ordered))
        if values(before, name) != values(after, name)
    )


def _parts(stack: Stack, whole: bool) -> dict[str, str]:
    """Without `whole`, only those that every release has recorded."""
    parts = {name: value for name, value in asdict(stack).items() if name not in _NO_PART}
    if not whole:
        parts |= {"cublas": None, "interpreter": None}
    elif stack.interpreter:
        folder, program = os.path.split(stack.interpreter)
        # The folder tells environments apart. Each has several links to its one Python.
        links = r"python[\d.]*(\.exe)?" if stack.framework else "python3"
        program = "python" if re.fullmatch(links, program) else program
        parts["interpreter"] = os.path.join(_real(folder), program)
    for name, value in stack.settings.items() if whole else ():
        paths = dict.fromkeys(map(_real, filter(None, value.split(os.pathsep))))
        parts[name] = os.pathsep.join(paths) if name.startswith("LD_") else value
    return {name: value for name, value in parts.items() if value}


def _real(path: str) -> str:
    return os.path.realpath(path) if os.path.isabs(path) else os.path.normpath(path)


class Worth(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    # A refusal is an expected "no" to the case's shape, mask or memory. It has no rate.
    kind: Literal["fault", "refusal", "steps", "nothing"]
    steps: int = 0  # that count toward a bound
    reason: str | None = None  # why a pass has none
    older_steps: int = 0


def worth(attempt: Attempt, case: Case) -> Worth:
    if not attempt.ran:
        return Worth("nothing")
    if attempt.failed:
        expected = (attempt.excuse, attempt.outcome) == ("expected", "error")
        return Worth("refusal" if expected and causes()[attempt.cause].is_refusal else "fault")
    if attempt.not_loaded:
        return Worth("steps", 0, f"{attempt.not_loaded[0]} was not seen to load")
    if case.law:
        return Worth("steps")
    if case.skips_check:
        return Worth("steps", 0, "steps whose answers were not checked do not count")
    if case.training and attempt.confirmed_steps is None:
        return Worth("steps", 0, OLDER, attempt.steps)
    if case.training:
        return Worth(
            "steps", attempt.confirmed_steps or 0, None if attempt.confirmed_steps else UNCONFIRMED
        )
    if attempt.watched and not attempt.calls:
        return Worth("steps", 0, "steps in which no recurrent call was seen do not count")
    return Worth("steps", attempt.steps, None if attempt.steps else NO_STEPS)


def bearing(attempt: Attempt, case: Case, chased: Signature | None) -> Bearing:
    """With no `chased`, any failure is another one."""
    kind = worth(attempt, case).kind
    if kind in ("fault", "refusal"):
        return "shows" if chased and attempt.shows(chased) else "other"
    had_no_chance = attempt.cut_short or (chased and chased.needs_check and case.skips_check)
    return "clears" if kind == "steps" and not had_no_chance else "none"


def attempts_of(run: Run, case: Case, stacks: Collection[Stack]) -> list[Attempt]:
    """Those of this very job on one of these stacks, whatever their ids."""
    same = {id for id, other in run.cases.items() if other.has_job_of(case)}
    return on_stacks((attempt for attempt in run.attempts if attempt.case in same), stacks)


def on_stacks(attempts: Iterable[Attempt], stacks: Collection[Stack]) -> list[Attempt]:
    return [a for a in attempts if a.ran and any(same_stack(a.stack, each) for each in stacks)]


def telling_failure(attempts: Iterable[Attempt]) -> Attempt | None:
    """The first with no excuse, or else the first."""
    failed = [attempt for attempt in attempts if attempt.failed]
    return min(failed, key=lambda each: bool(each.excuse), default=None)
