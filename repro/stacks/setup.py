"""Choose each framework's release for this machine, and make its environment."""

import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec
from packaging.version import Version

from repro.cases.case import digest
from repro.common.errors import InputError, InstallError
from repro.common.paths import PYTHON
from repro.common.versions import release
from repro.gpu.devices import Machine
from repro.outcomes.vocabulary import Framework
from repro.stacks import cache, uv
from repro.stacks.builds import Build, card, dropped_by_cudnn, needs_ptx, rules, without
from repro.stacks.environment import set_up_pointer
from repro.worker.frameworks import TRAITS

TORCH_INDEX = "https://download.pytorch.org/whl"


class Choice(msgspec.Struct, kw_only=True):
    framework: Framework
    version: str | None  # None if no release will do
    reason: str
    requirements: list[str] = []
    python: str = platform.python_version()
    download_bytes: int | None = None  # with nothing cached
    interpreter: str | None = None  # once it is made
    index: str | None = None  # besides the user's own

    @property
    def options(self) -> list[str]:
        """For uv."""
        return [f"--index={self.index}"] if self.index else []


def choose(framework: Framework, machine: Machine, system: str = sys.platform) -> Choice:
    if machine.has_driver and (machine.error or not machine.gpus):  # a CPU build would hide that
        raise InputError(machine.why_no_gpu)
    package = TRAITS[framework].package
    choice = _for_gpu(package, machine, system) if machine.usable else _for_cpu(package, system)
    choice.framework = framework
    oldest = min(machine.usable, key=lambda gpu: gpu.capability or (), default=None)
    if oldest and card(oldest) in choice.reason.partition("; ")[2]:
        choice.reason = "; ".join(filter(None, [choice.reason, without(oldest, machine)]))
    if choice.version:
        choice.requirements += map("".join, TRAITS[framework].also_needs.items())
        where = [*_where(choice.python), *choice.options]
        choice.download_bytes = uv.download_size(choice.requirements, *where)
    return choice


def make(choice: Choice) -> None:
    """Earlier environments stay, since a run may be using one."""

    def build(folder: Path) -> None:
        own = choice.python == platform.python_version()
        uv.make_environment(folder, sys.executable if own else choice.python)
        uv.install(str(folder / PYTHON), *choice.requirements, *choice.options)

    same = digest([choice.requirements, choice.python, sys.base_prefix])
    folder = cache.entry(cache.ENVIRONMENTS, f"{choice.framework}-{choice.version}-{same}", build)
    draft = folder / "pointer"
    draft.write_text(folder.name)
    draft.replace(set_up_pointer(choice.framework))
    choice.interpreter = str(folder / PYTHON)


def _for_gpu(framework: Framework, machine: Machine, system: str) -> Choice:
    passed_over: list[str] = []
    for build in rules().builds:
        if build.framework != framework or build.platform not in (None, system):
            continue
        # PyPI's torch has no CUDA on Windows.
        tags = [tag for tag in build.tags if tag or build.platform or system == "linux"]
        if objection := build.objection(machine):
            passed_over += [f"not {build.releases}: {objection}"] if "" in build.tags else []
            passed_over += filter(None, [build.note])
            continue
        python = min(platform.python_version(), build.python or "9", key=release)
        offered = uv.releases(framework, build.releases, *_where(python))
        version, index = next((each for each in offered if (each.local or "") in tags), None), None
        if not version and system != "linux":
            try:
                version, index = max(_at_pytorch(build, python), default=(None, None))
            except InstallError as error:
                why = [
                    f"PyPI's build has no CUDA here, and {error}",
                    "REPRO_TORCH_INDEX names a mirror",
                ]
                return Choice(framework=framework, version=None, reason="; ".join(why))
        if version:
            cards = " and ".join(dict.fromkeys(map(card, machine.usable)))
            why = [f"the newest on offer that driver {machine.driver} and {cards} can run"]
            return Choice(
                framework=framework,
                version=str(version),
                reason="; ".join([*why, *passed_over, *_notes(build, machine)]),
                requirements=list(_requirements(build, version, machine)),
                python=python,
                index=index,
            )
        passed_over += filter(None, [build.note])
        if "" not in tags and system == "linux":
            passed_over.append(f"for {build.releases}, {_use_index(tags[-1])}")
    why = ["the indexes offer no release that this driver and card can run", *passed_over]
    return Choice(framework=framework, version=None, reason="; ".join(why))


def _at_pytorch(build: Build, python: str) -> Iterator[tuple[Version, str]]:
    """The newest release in each of PyTorch's own indexes for this build."""
    root = os.environ.get("REPRO_TORCH_INDEX", TORCH_INDEX).rstrip("/")
    for tag in filter(None, build.tags):
        index = f"{root}/{tag}"
        offered = uv.releases(build.framework, build.releases, *_where(python), f"--index={index}")
        if (version := next(offered, None)) and version.local == tag:
            yield version, index


def _use_index(tag: str) -> str:
    return f"set PIP_EXTRA_INDEX_URL={TORCH_INDEX}/{tag}"


def _requirements(build: Build, version: Version, machine: Machine) -> Iterator[str]:
    yield f"{build.framework}{f'[{build.extra}]' if build.extra else ''}==={version}"
    yield from build.also
    if build.any_cudnn and any(map(dropped_by_cudnn, machine.usable)):
        yield f"{build.any_cudnn}<{rules().cudnn.release}"


def _notes(build: Build, machine: Machine) -> Iterator[str]:
    yield from filter(None, [build.note])
    if build.any_cudnn and any(map(dropped_by_cudnn, machine.usable)):
        yield f"with a cuDNN older than {rules().cudnn.release}, which dropped this card"
    if any(needs_ptx(build.architectures.split(), gpu) for gpu in machine.usable):
        yield "it has no machine code for this card, and compiling its PTX is slow and may fail"


def _for_cpu(framework: Framework, system: str) -> Choice:
    where = _where(platform.python_version())
    newest = next(build for build in rules().builds if build.framework == framework)
    name, small = newest.cpu_package or framework, None
    if newest.cpu_package:
        small = next(uv.releases(name, "", *where), None)
    elif system == "linux":
        small = next((v for v in uv.releases(name, "", *where) if v.local == "cpu"), None)
    reason = "there is no GPU, so this is the newest CPU-only build on offer"
    if not (version := small):
        name, version = framework, next(uv.releases(framework, "", *where), None)
        if not version:
            reason = f"the indexes offer no release for Python {platform.python_version()}"
            return Choice(framework=framework, version=None, reason=reason)
        reason = "there is no GPU, but the indexes offer no smaller build than this"
        if system == "linux" and not newest.cpu_package:
            reason += f"; for one without CUDA, {_use_index('cpu')}"
    wanted = [f"{name}==={version}", *newest.also]
    return Choice(framework=framework, version=str(version), reason=reason, requirements=wanted)


def _where(python: str) -> list[str]:
    return [f"--python={sys.executable}", f"--python-version={python}"]
