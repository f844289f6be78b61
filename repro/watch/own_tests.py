"""List a user's own tests, with their own pytest."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from repro.cases.resolve import TestsSettings
from repro.common.errors import InputError
from repro.common.paths import WATCH_SITE
from repro.diagnosis.logtext import tail
from repro.isolation.supervisor import ask
from repro.worker.protocol import UNWATCHED_VARIABLE, Collected

_OPTIONS = ("-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "repro_worker.watch.own_tests")


def with_hook(env: dict[str, str]) -> dict[str, str]:
    paths = [str(WATCH_SITE), env.get("PYTHONPATH")]
    return env | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


@dataclass
class Collector:
    pythons: Sequence[str] = ()  # given by --python
    _known: dict[object, list[str]] = field(default_factory=dict)

    def __call__(self, entry: TestsSettings, folder: Path) -> tuple[tuple[str, ...], list[str]]:
        if len(set(self.pythons)) > 1 and not entry.python:
            raise InputError("tests: give one --python, or name theirs with the key `python`")
        usual = "python" if shutil.which("python") else sys.executable
        pytest = (entry.python or next(iter(self.pythons), usual), *_OPTIONS)
        key = pytest, entry.tests, tuple(entry.env.items())
        if key not in self._known:
            self._known[key] = _collect(pytest, entry, folder)
        return pytest, self._known[key]


def _collect(pytest: tuple[str, ...], entry: TestsSettings, folder: Path) -> list[str]:
    env = os.environ | {name: str(value) for name, value in entry.env.items()}
    env = with_hook(env | {UNWATCHED_VARIABLE: "1"})
    command = [*pytest, "--collect-only", entry.tests]
    try:
        reply = ask(Collected, command, env, entry.startup_timeout, str(folder))
    except OSError as error:
        raise InputError(f"tests: cannot start {pytest[0]}: {error.strerror}") from None
    if reply.ending.code != 0 or not reply.answers:
        said = tail(reply.output).strip() or "it gave no answer"
        raise InputError(f"tests: {pytest[0]} collected none from {entry.tests}:\n{said}")
    return list(dict.fromkeys(each.test for each in reply.answers))
