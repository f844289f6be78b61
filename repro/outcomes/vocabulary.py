"""Outcomes and causes, and what makes two failures the same."""

from functools import cache
from pathlib import Path
from typing import Literal, get_args

import msgspec

from repro.worker.frameworks import TRAITS
from repro.worker.job import FRAMEWORKS as FRAMEWORKS
from repro.worker.job import Framework as Framework
from repro.worker.job import Tier as Tier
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


class Signature(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A failure's identity. Where a user writes one, a field left out matches anything."""

    outcome: Outcome | None = None
    cause: Cause | None = None
    ending: str | None = None
    phase: Phase | None = None

    @property
    def needs_check(self) -> bool:
        """A search for any other failure saves the check's time."""
        return self.phase == "check"

    def matches(self, failure: "Signature") -> bool:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(failure), strict=True)
        return all(want is None or want.lower() == (got or "").lower() for want, got in pairs)

    def __str__(self) -> str:
        return ", ".join(part for part in msgspec.structs.astuple(self) if part)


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
