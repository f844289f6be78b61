"""What is installed in a framework's interpreter, found out in a child process."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

import msgspec

from repro.diagnosis.endings import name_ending
from repro.isolation.supervisor import ask
from repro.shipped import ROOT, WORKER
from repro.vocabulary import Framework

_PATIENCE = 300.0


class Environment(msgspec.Struct, frozen=True, kw_only=True):
    """Filled by worker/survey.py, as far as it got."""

    framework: Framework
    interpreter: str
    failure: str | None = None  # how the survey ended, if not well
    output: bytes = b""
    python: str | None = None
    installed: bool = True  # an interpreter that cannot say is broken, which must not be a skip
    packages: dict[str, str] = {}
    wheel_folder: str | None = None
    version: str | None = None
    cuda_build: bool | None = None
    cuda: str | None = None
    architectures: list[str] = []
    cudnn_number: int | None = None
    cudnn_error: str | None = None
    cudnn_off_path: bool = False  # the wheel is there, but the framework does not find it
    cudnn_files: list[str] = []
    cudnn_neighbours: list[str] | None = None
    cudnn_statuses: dict[str, int] = {}
    loading: str | None = None

    @property
    def framework_version(self) -> str | None:
        names = [name for name in self.packages if name.startswith(self.framework)]
        return self.packages[min(names)] if names else self.version

    @property
    def cuda_version(self) -> str | None:
        runtimes = [
            v for name, v in self.packages.items() if name.startswith("nvidia-cuda-runtime")
        ]
        if self.cuda or not self.cuda_build or len(runtimes) != 1:
            return self.cuda
        return ".".join(runtimes[0].split(".")[:2])

    @property
    def cudnn_version(self) -> str | None:
        if not self.cudnn_number:
            return None
        major, rest = divmod(self.cudnn_number, 10_000 if self.cudnn_number >= 90_000 else 1000)
        return f"{major}.{rest // 100}.{rest % 100}"


def interpreter_for(framework: Framework, chosen: Mapping[Framework, str]) -> str:
    """The user's choice, else the checkout's tox environment, else this interpreter."""
    program = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"
    tox = Path(ROOT, ".tox", framework, program)
    return chosen.get(framework) or str(tox if tox.exists() else sys.executable)


def survey(
    framework: Framework, interpreter: str, *, deep: bool, env: Mapping[str, str] | None = None
) -> Environment:
    """`deep` imports the framework and loads its cuDNN. Neither way touches a GPU."""
    command = [interpreter, str(WORKER), "survey", framework, "deep" if deep else "light"]
    variables = {**os.environ, **(env or {}), "CUDA_VISIBLE_DEVICES": "-1"}
    progress, ending = ask(command, variables, _PATIENCE)
    facts = progress.facts | {"framework": framework, "interpreter": interpreter}
    if ending.code != 0 or not facts.get("finished"):
        how = "no answer" if ending.code is None else name_ending(ending.code)
        facts |= {"failure": how, "output": progress.output.kept()}
    return msgspec.convert(facts, Environment)
