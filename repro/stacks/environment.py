"""Where a case's framework runs, resolved in one place."""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from repro.cases.case import Case
from repro.cases.variables import decides_what_loads
from repro.errors import InputError, suggest
from repro.records import Watched
from repro.shipped import ROOT
from repro.vocabulary import FRAMEWORKS, Framework
from repro.worker.frameworks import TRAITS


@dataclass(frozen=True)
class Environment:
    """An interpreter, and the variables that decide what loads in it. Equal ones are one."""

    framework: Framework
    interpreter: str
    variables: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Environments:
    chosen: Mapping[Framework, str]  # by --python

    def of(self, case: Case, watched: Watched | None = None) -> Environment | None:
        """A command brings its own, which is known only once it has been watched."""
        loading = {k: v for k, v in case.env.items() if decides_what_loads(k)}
        if watched and watched.framework and watched.interpreter:
            its_own = Environments({watched.framework: watched.interpreter})
            return its_own.named(watched.framework, loading)
        return self.named(case.framework, loading) if case.framework else None

    def named(
        self, framework: Framework, variables: Mapping[str, str] | None = None
    ) -> Environment:
        """The user's choice, else the checkout's tox environment, else this interpreter."""
        program = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
        tox = Path(ROOT, ".tox", framework, program)
        interpreter = self.chosen.get(framework) or str(tox if tox.exists() else sys.executable)
        every = TRAITS[framework].variables | dict(variables or {})
        return Environment(framework, interpreter, tuple(sorted(every.items())))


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
            if not (found := shutil.which(os.path.expanduser(path))):
                raise InputError(f"--python {choice}: no such program")
            # Not resolved: a virtual environment's python is a link to the one outside it.
            path = str(Path(found).absolute())
        pythons[parse_framework(name)] = path
    return pythons
