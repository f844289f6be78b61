"""Sizes, durations, counts and commands as people read and type them."""

import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable

from repro.common.errors import InputError

MIB = 2**20
GIB = 2**30


def size(count: float) -> str:
    if count >= GIB:
        return f"{count / GIB:,.1f} GiB"
    return f"{count / MIB:,.1f} MiB" if count >= MIB else f"{count:,.0f} bytes"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1):g} s"
    if seconds >= 2 * 86_400:
        return f"{seconds / 86_400:,.0f} days"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def day(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def parse_duration(text: str) -> float:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(s|m|min|h|d|)\s*", text.lower())
    if not match or float(match[1]) == 0:
        raise InputError(f"{text!r} is not a duration; write it like 90s, 20m or 8h")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}[match[2]]


def labelled(rows: Iterable[tuple[str, str]]) -> str:
    """Labels in a margin. Rows with nothing to say are left out."""
    return "\n".join(
        f"{label:<10}" + inert(value).replace("\n", "\n" + " " * 10)
        for label, value in rows
        if value
    )


def inert(text: str) -> str:
    """Break with a backslash what GitHub Actions, Azure or TeamCity would take for a command."""
    return re.sub(r"#(?=#\w*\[)", r"#\\", re.sub(r"(?m)^([^\S\n]*):(?=:)", r"\1:\\", text))


def listed(keys: Iterable[str], most: int = 12) -> str:
    distinct = list(dict.fromkeys(keys))
    more = f" and {len(distinct) - most:,} more" if len(distinct) > most else ""
    return ", ".join(distinct[:most]) + more


def command_line(arguments: list[str]) -> str:
    return subprocess.list2cmdline(arguments) if sys.platform == "win32" else shlex.join(arguments)
