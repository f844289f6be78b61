"""How a run's attempts are made."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from repro.errors import InputError, suggest
from repro.vocabulary import FRAMEWORKS, Framework, Signature

Isolation = Literal["fork", "spawn"]
DEFAULT_ISOLATION: Isolation = "fork" if sys.platform == "linux" else "spawn"


class RunnerSettings(msgspec.Struct, frozen=True, kw_only=True):
    pythons: dict[Framework, str] = {}
    required: list[Framework] = []  # asked for by name, so their absence is no skip
    isolation: Isolation = DEFAULT_ISOLATION
    core_dumps: bool = False
    kernel_log: str = "/dev/kmsg"
    require_reported: bool = False
    baseline: dict[str, list[Signature]] = {}  # known failures, by case
    rerun: list[str] = []  # the command, short of the case
    host: str | None = None  # how the controller calls this host
    every_host: bool = False


def parse_framework(name: str) -> Framework:
    for framework in FRAMEWORKS:
        if name.lower() == framework:
            return framework
    raise InputError(f"unknown framework {name!r}; {suggest(name, FRAMEWORKS)}")


def parse_pythons(choices: Iterable[str], *, local: bool = True) -> dict[Framework, str]:
    pythons = {}
    for choice in choices:
        name, equals, path = choice.partition("=")
        if not equals:
            raise InputError(f"--python {choice}: write FRAMEWORK=PATH")
        if local:
            if not (found := shutil.which(Path(path).expanduser())):
                raise InputError(f"--python {choice}: no such program")
            # Not resolved: a virtual environment's python is a link to the one outside it.
            path = str(Path(found).absolute())
        pythons[parse_framework(name)] = path
    return pythons


def command_line(arguments: list[str]) -> str:
    return subprocess.list2cmdline(arguments) if sys.platform == "win32" else shlex.join(arguments)
