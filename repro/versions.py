"""Compare the versions of drivers, libraries and frameworks."""

from packaging.version import InvalidVersion, Version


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
