"""Outcomes and causes, and what makes two failures the same."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Literal, get_args

import msgspec

from repro.worker.frameworks import TRAITS
from repro.worker.job import FRAMEWORKS as FRAMEWORKS
from repro.worker.job import Framework as Framework
from repro.worker.job import Tier as Tier
from repro.worker.protocol import PROPERTIES
from repro.worker.protocol import Phase as Phase

Outcome = Literal[
    "passed",
    "error",
    "crashed",
    "hung",
    "incomplete",
    "wrong-result",
    "leaked",
    "fallback",
    "lost",
    "not-run",
]
Cause = Literal[
    "launch-failure",
    "illegal-access",
    "device-assert",
    "watchdog",
    "out-of-memory",
    "cudnn-internal",
    "cudnn-execution",
    "cudnn-bad-param",
    "cudnn-not-supported",
    "cudnn-init",
    "library-mismatch",
    "driver-mismatch",
    "missing-library",
    "unsupported-gpu",
    "mask-rejected",
    "fallback",
    "gpu-lost",
    "hardware",
    "native-crash",
    "program-error",
    "host-memory",
    "collective-timeout",
    "unknown",
    "none",
]

DEFAULT_FRAMEWORKS = [name for name in FRAMEWORKS if TRAITS[name].by_default]
TIERS: tuple[Tier, ...] = get_args(Tier)


_SEEN_IN_TRAINING = {"loss-possible", "weights-finite", "weights-move", "input-matters", "record"}


class Signature(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A failure's identity. Where a user writes one, a field left out matches anything."""

    outcome: Outcome | None = None
    cause: Cause | None = None
    ending: str | None = None
    phase: Phase | None = None
    broken: tuple[str, ...] = ()  # the properties that did not hold

    def __post_init__(self) -> None:
        if unknown := {key.partition(": ")[0] for key in self.broken} - PROPERTIES.keys():
            raise ValueError(f"broken: no property is called {min(unknown)!r}")

    @property
    def _words(self) -> tuple[str | None, ...]:
        return self.outcome, self.cause, self.ending, self.phase

    @property
    def needs_check(self) -> bool:
        """A search for any other failure saves the check's time."""
        return self.phase == "check" or bool(set(self.broken) - _SEEN_IN_TRAINING)

    def matches(self, failure: "Signature") -> bool:
        """A smaller case, or another seed, may break only some of the properties."""
        pairs = zip(self._words, failure._words, strict=True)
        alike = all(want is None or want.lower() == (got or "").lower() for want, got in pairs)
        return alike and not (self.broken and set(self.broken).isdisjoint(failure.broken))

    def covers(self, failure: "Signature") -> bool:
        """As an `expect`: it matches, and no other property broke."""
        return self.matches(failure) and (not self.broken or {*failure.broken} <= {*self.broken})

    def is_among(self, known: Iterable["Signature"]) -> bool:
        """Whether there is nothing new in it."""
        alike = [each for each in known if each._words == self._words]
        return bool(alike) and set(self.broken) <= {name for each in alike for name in each.broken}

    def __str__(self) -> str:
        return ", ".join(filter(None, [*self._words, *self.broken]))


class CauseFacts(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    meaning: str
    outcome: Outcome = "error"
    fatal_on: tuple[Tier, ...] = ()
    is_refusal: bool = False
    raises_xids: bool = False
    in_install: bool = False


@cache
def causes() -> dict[Cause, CauseFacts]:
    """Root causes first."""
    data = Path(__file__).with_name("causes.toml").read_bytes()
    return msgspec.toml.decode(data, type=dict[Cause, CauseFacts])


def fatal_causes(tier: Tier) -> frozenset[Cause]:
    return frozenset(cause for cause, facts in causes().items() if tier in facts.fatal_on)
