"""The other releases that triage tries, and its questions before a download or a rerun."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

from repro.cases.case import Case
from repro.common.errors import InstallError
from repro.common.wording import size
from repro.gpu.devices import machine
from repro.records.journal import Attempt
from repro.stacks import uv
from repro.stacks.builds import can_run, dropped_by_cudnn, rules
from repro.stacks.environment import Environments
from repro.stacks.overlay import computing_package, is_cudnn
from repro.worker.frameworks import TRAITS


def other_releases(
    case: Case, failure: Attempt, environments: Environments
) -> tuple[list[str], list[str]]:
    """Pins, and why some experiments have none."""
    framework = case.framework or (failure.watched.framework if failure.watched else None)
    pins, lacking = [], []
    try:
        python = environments.python(case)
        have = uv.installed(python) | failure.stack.pins
        for what, name, found in _experiments(have, framework, case.tier == "gpu", python):
            if found:
                pins.append(f"{name}=={found}")
            else:
                lacking.append(f"{what}: the indexes offer no other {name} that runs here")
    except InstallError as error:
        lacking.append(f"other releases: {error}")
    return pins, lacking


def _experiments(
    have: dict[str, str], framework: str | None, on_gpu: bool, python: str
) -> Iterator[tuple[str, str, Version | None]]:
    def offered(name: str, specifier: str) -> Iterator[Version]:
        return uv.releases(name, specifier, f"--python={python}")

    if framework and TRAITS[framework].uses_keras and Version(have.get("keras", "2")).major > 2:
        now = Version(have["keras"])
        yield "the newest Keras", "keras", next(offered("keras", f">{now}"), None)
        yield "the previous Keras", "keras", next(offered("keras", f">=3,<{now}"), None)
    for name in list(filter(is_cudnn, have))[:1] if on_gpu else []:
        # Another major version is another library, which this build cannot load.
        same = f"=={Version(have[name]).major}.*"
        if any(map(dropped_by_cudnn, machine().usable)):
            same += f",<{rules().cudnn.release}"
        yield "the newest cuDNN", name, next(offered(name, f"{same},>{have[name]}"), None)
        yield "the previous cuDNN", name, next(offered(name, f"{same},<{have[name]}"), None)
    package = framework and TRAITS[framework].package
    for name in [name for name in have if package and computing_package(name) == package][:1]:
        now = Version(have[name])
        others = (
            version
            for version in offered(name, f"!={now.major}.{now.minor}.*")
            # A CUDA build in place of a CPU one would be gigabytes, and a second change.
            if (version.local == "cpu") == (now.local == "cpu")
            and (not on_gpu or can_run(name, version, machine()))
        )
        yield "another release of the framework", name, next(others, None)


@dataclass(frozen=True)
class Consent:
    say: Callable[[str], None]
    ask: Callable[[str], bool] = lambda _: False
    download: bool | None = None  # decided beforehand
    program: bool = False  # rerun it even if its call fails alike

    def to_rerun(self, folder: str, times: int) -> bool:
        self.say(
            f"The next step is to rerun your program about {times} times, in {folder}. "
            "Each run writes the files that the program writes, such as its checkpoints."
        )
        return self.program or self.ask("Rerun it?")

    def to_download(self, pins: Sequence[str], python: str, first: bool = False) -> bool:
        if self.download is False:
            return False
        self.say(
            "that is the first to try:"
            if first
            else "all that needs no download is done; these releases are left to try:"
        )
        for pin in pins:
            self.say(f"  {pin}: {_download_size(pin, python)}")
        return self.download or self.ask("Download them?")


def _download_size(pin: str, python: str) -> str:
    """A framework brings its own libraries along."""
    alone = [] if computing_package(pin.partition("==")[0]) else ["--no-deps"]
    try:
        found = uv.download_size([pin], *alone, f"--python={python}")
    except InstallError:
        found = None
    return size(found) if found else "the index gives no size"
