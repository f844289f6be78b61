"""Decide which changes stop a failure, in few attempts. Deterministic, so that it can be replayed.

Changes are tried in rounds, with the unchanged case between them: one at a time until one stops
the failure, so that the first answer comes soon, and then a few at a time. One failure
settles a change. Passes settle it only once the unchanged case has failed again after them, so that
a fault that goes away by itself credits no change.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from repro.analysis.worth import Bearing
from repro.store.state import Effect

FALSE_STOPS = 0.05  # the chance of any, in a whole triage
FIRST_ATTEMPTS = 60
_AT_ONCE = 6
_ROUNDS_ALONE = 20
_MOST_ATTEMPTS = 300
_LONGEST_QUIET = 100  # passes of the unchanged case, after which the fault has gone


@dataclass
class Arm:
    """One change. If the failure persists, its next value is tried."""

    values: int = 1
    value: int = 0  # which of them
    weight: int = 1  # in the sharing of the chance of a false stop
    verdict: Effect | None = None
    passes: int = 0
    exposure: float = 0.0  # the passes, in units of an unchanged attempt
    chance: float = 1.0
    since: int | None = None  # its first round
    waits: bool = False  # for the user's leave to download


# Each makes one attempt. A change's also says what part of an unchanged attempt that was worth.
TryUnchanged = Callable[[], Bearing]
TryChanged = Callable[[int], tuple[Bearing, float]]


def chance_of(exposure: float, failures: int, attempts: int) -> float:
    """That this much passes at the rate of these counts: Fisher's exact test, with fractions."""
    if not failures:
        return 1.0
    passes = attempts - failures + 1
    return math.exp(
        math.lgamma(passes + exposure)
        - math.lgamma(passes)
        + math.lgamma(attempts + 1)
        - math.lgamma(attempts + 1 + exposure)
    )


@dataclass
class Trial:
    """Its fields are valid at every moment, so an attempt may raise to stop it."""

    arms: Sequence[Arm]  # the likeliest first
    tests: int  # values in the whole triage, among which the chance of a false stop is shared
    reproduced: bool = False
    rounds: list[bool] = field(default_factory=list)  # whether the unchanged case failed in each

    def run(
        self, unchanged: TryUnchanged, changed: TryChanged, first: int = FIRST_ATTEMPTS
    ) -> None:
        self.reproduced = self.reproduced or any(unchanged() == "shows" for _ in range(first))
        quiet = 0
        while self.reproduced and quiet < _LONGEST_QUIET and self._open():
            for number in self._open():
                self._try(self.arms[number], *changed(number))
            if waiting := [arm for arm in self.arms if arm.passes and not arm.verdict]:
                self.rounds.append(failed := unchanged() == "shows")
                quiet = 0 if failed else quiet + 1
                for arm in waiting:
                    self._weigh(arm)

    def _open(self) -> list[int]:
        ready = [number for number, arm in enumerate(self.arms) if not (arm.verdict or arm.waits)]
        # Many rounds mean a rare fault, for which sharing the unchanged attempts saves more.
        hurries = len(self.rounds) < _ROUNDS_ALONE and all(a.verdict != "stops" for a in self.arms)
        return ready[: 1 if hurries else _AT_ONCE]

    def _try(self, arm: Arm, says: Bearing, worth: float) -> None:
        if arm.since is None:
            arm.since = len(self.rounds)
        if says == "clears":
            arm.passes, arm.exposure = arm.passes + 1, arm.exposure + worth
        elif says == "shows" and arm.value + 1 < arm.values:
            arm.value, arm.passes, arm.exposure, arm.chance, arm.since = (
                arm.value + 1,
                0,
                0,
                1,
                None,
            )
        elif says == "none":
            arm.verdict = "unclear"
        else:
            arm.verdict = "persists" if says == "shows" else "other-failure"

    def _weigh(self, arm: Arm) -> None:
        if self.rounds[-1]:
            # Without this last failure: waiting for it would make the rate look higher.
            beside = self.rounds[arm.since : -1]
            arm.chance = chance_of(arm.exposure, sum(beside), len(beside))
        if arm.chance <= FALSE_STOPS * arm.weight / self.tests:
            arm.verdict = "stops"
        elif arm.passes >= _MOST_ATTEMPTS:
            arm.verdict = "unclear"
