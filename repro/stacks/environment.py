"""Where a case's framework runs, resolved in one place."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from repro.cases.case import Case, Command
from repro.cases.variables import decides_what_loads
from repro.common.errors import InputError, suggest
from repro.common.paths import PYTHON, cache_folder
from repro.common.versions import Pins, as_pins, by_name
from repro.outcomes.vocabulary import DEFAULT_FRAMEWORKS, FRAMEWORKS, Framework
from repro.records.journal import Watched
from repro.stacks import cache
from repro.stacks.overlay import Overlay, computing_package, is_cached, is_cudnn, overlay, users_of
from repro.stacks.uv import installed
from repro.worker.frameworks import TRAITS


@dataclass(frozen=True)
class Environment:
    """An interpreter, and all else that decides what loads in it. Equal ones are one."""

    framework: Framework
    interpreter: str
    variables: tuple[tuple[str, str], ...] = ()
    overlay: Overlay | None = None

    def applied(self, env: Mapping[str, str]) -> dict[str, str]:
        env = {**env, **dict(self.variables)}
        return self.overlay.applied(env) if self.overlay else env


@dataclass(frozen=True)
class Environments:
    chosen: Mapping[Framework, str]  # by --python
    pins: Pins = ()  # by --with

    def of(self, case: Case, watched: Watched | None = None) -> Environment | None:
        """A command brings its own, which is known only once it has been watched."""
        loading = {k: v for k, v in case.env.items() if decides_what_loads(k)}
        if watched and watched.framework and watched.interpreter:
            found = Environments({watched.framework: watched.interpreter}).named(
                watched.framework, loading
            )
        elif case.framework:
            found = self.named(case.framework, loading)
        else:
            return None
        return replace(found, overlay=self.overlay(case))

    def named(
        self, framework: Framework, variables: Mapping[str, str] | None = None
    ) -> Environment:
        every = TRAITS[framework].variables | dict(variables or {})
        interpreter = self.chosen.get(framework) or _default_python(framework)
        return Environment(framework, interpreter, tuple(sorted(every.items())))

    def python(self, case: Case) -> str:
        """For a command: itself, or else the Python beside it, or else the first on its PATH."""
        if not isinstance(case.job, Command):
            return self.named(case.job.framework).interpreter
        program = Path(case.job.folder, case.program or "")
        if re.fullmatch(r"python[\d.]*(\.exe)?", program.name):
            return str(program)
        if any((program.parents[1] / sign).exists() for sign in ("pyvenv.cfg", "conda-meta")):
            return str(program.parents[1] / PYTHON)
        on_path = (shutil.which(name, path=case.env.get("PATH")) for name in ("python", "python3"))
        return next(filter(None, on_path), sys.executable)

    def overlay(self, case: Case, seconds: float | None = None) -> Overlay | None:
        """Installs it if need be."""
        pins = self._useful_pins(case)
        return overlay(self.python(case), pins, seconds) if pins else None

    def needs_download(self, case: Case) -> bool:
        pins = self._useful_pins(case)
        return bool(pins) and not is_cached(self.python(case), pins)

    def why_unaffected(self, case: Case) -> str | None:
        """A pass of a case that uses none of the replaced packages would seem to clear them."""
        if (pins := self.pins + case.pins) and not self._useful_pins(case):
            return f"{case.framework or 'its Python'} does not use {min(by_name(pins))}"
        return None

    def _useful_pins(self, case: Case) -> Pins:
        pins = by_name(self.pins + case.pins)
        if case.framework:
            pins = {k: v for k, v in pins.items() if case.framework in (users_of(k) or FRAMEWORKS)}
        if any(map(is_cudnn, pins)) and not any(map(computing_package, pins)):
            own = set(filter(is_cudnn, installed(self.python(case))))
            pins = {k: v for k, v in pins.items() if not (is_cudnn(k) and own and k not in own)}
        return as_pins(pins)


def set_up_pointer(framework: Framework) -> Path:
    """The file that names the environment that `repro setup` made last."""
    return cache_folder() / cache.ENVIRONMENTS / f"{framework}.txt"


@functools.cache
def _default_python(framework: Framework) -> str:
    """It must not change under a run."""
    if (pointer := set_up_pointer(framework)).exists():
        python = pointer.parent / pointer.read_text() / PYTHON
        if python.exists():
            cache.use(cache_folder())
            return str(python)
    return sys.executable


def parse_framework(name: str) -> Framework:
    for framework in FRAMEWORKS:
        if name.lower() == framework:
            return framework
    raise InputError(f"unknown framework {name!r}; {suggest(name, FRAMEWORKS)}")


def parse_frameworks(names: Iterable[str]) -> list[Framework]:
    """The default ones, if none is named."""
    return list(dict.fromkeys(map(parse_framework, names))) or DEFAULT_FRAMEWORKS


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
