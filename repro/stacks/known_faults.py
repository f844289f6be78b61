"""Warn of versions with reported faults, from known_faults.toml."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from repro.records import Finding
from repro.versions import release
from repro.vocabulary import Cause

Component = Literal["driver", "cudnn"]


class _KnownFault(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    component: Component
    first: str
    last: str
    cause: Cause
    message: str
    fix: str
    source: str
    platform: str | None = None


def known_faults(component: Component, version: str | None) -> Iterator[Finding]:
    data = Path(__file__).with_name("known_faults.toml").read_bytes()
    for fault in msgspec.toml.decode(data, type=dict[str, list[_KnownFault]])["faults"]:
        applies = fault.component == component and fault.platform in (None, sys.platform)
        if applies and release(fault.first) <= release(version) <= release(fault.last):
            message = f"{version}: {fault.message} (source: {fault.source})"
            yield Finding(fault.cause, message, fault.fix, "warning")
