"""Versions of drivers and packages, and pins such as `torch==2.10.0`."""

import re
from collections.abc import Iterable

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from repro.common.errors import InputError

Pins = tuple[str, ...]


def release(version: str | None) -> tuple[int, ...]:
    """Its numbers, or none if it is no version."""
    try:
        return Version(version or "").release
    except InvalidVersion:
        return ()


def same_version(wanted: str, loaded: str) -> bool:
    """One may be more exact than the other: 8.9.7.29 is 8.9.7, and 2.4.0+cu121 is 2.4."""
    try:
        ours, theirs = Version(wanted), Version(loaded)
    except InvalidVersion:  # a name, such as a commit's
        return wanted.lower() == loaded.lower()
    numbers = all(a == b for a, b in zip(ours.release, theirs.release, strict=False))
    builds = None in (ours.local, theirs.local) or ours.local == theirs.local
    return numbers and builds and (ours.pre, ours.dev) == (theirs.pre, theirs.dev)


def cudnn_version(number: int) -> str:
    """From what cudnnGetVersion gives: 8907 is 8.9.7, and 92400 is 9.24.0."""
    major, rest = divmod(number, 10_000 if number >= 90_000 else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def parse_pins(typed: Iterable[str]) -> Pins:
    """Sorted, and spelled in one way. Each text may hold several, with spaces between."""
    versions: dict[str, Version] = {}
    for text in typed:
        for word in re.sub(r"\s*==\s*", "==", text).split() or [""]:
            try:
                name, _, number = word.partition("==")
                name, version = canonicalize_name(name, validate=True), Version(number)
            except (InvalidName, InvalidVersion):
                raise InputError(
                    f"with: {word!r} is not PACKAGE==VERSION, such as torch==2.10.0"
                ) from None
            if versions.setdefault(name, version) != version:
                raise InputError(
                    f"with: two releases of {name}; to sweep them, use `with` in a matrix"
                )
    return tuple(f"{name}=={version}" for name, version in sorted(versions.items()))


def by_name(pins: Iterable[str]) -> dict[str, str]:
    """Of two pins of one package, the later holds."""
    return {name: version for name, _, version in (pin.partition("==") for pin in pins)}


def as_pins(versions: dict[str, str]) -> Pins:
    return tuple(f"{name}=={version}" for name, version in sorted(versions.items()))


def as_options(pins: Iterable[str]) -> list[str]:
    return [f"--with={pin}" for pin in pins]


def is_wheel_of(library: str, name: str) -> bool:
    """nvidia-cudnn-cu12 is cuDNN's, and nvidia-cudnn-frontend is not."""
    return bool(re.fullmatch(rf"nvidia-{library}(-cu\d+)?", name.partition("==")[0]))
