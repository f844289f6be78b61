"""What each cause means and implies, from causes.toml."""

from functools import cache
from pathlib import Path

import msgspec

from repro.vocabulary import Cause, Outcome


class CauseFacts(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    meaning: str
    advice: str
    outcome: Outcome = "error"
    fatal: bool = False
    raises_xids: bool = False


@cache
def causes() -> dict[Cause, CauseFacts]:
    """Root causes first."""
    data = Path(__file__).with_name("causes.toml").read_bytes()
    return msgspec.toml.decode(data, type=dict[Cause, CauseFacts])
