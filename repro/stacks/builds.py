"""Which builds a driver and a card can run, from builds.toml. `setup` and `doctor` share it."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from repro.common.versions import release
from repro.common.wording import listed
from repro.gpu.devices import Machine
from repro.gpu.messages import Gpu
from repro.outcomes.vocabulary import Framework


class Build(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    framework: Framework
    releases: str
    cuda: int
    architectures: str
    tags: tuple[str, ...] = ("",)
    platform: str | None = None
    extra: str | None = None
    also: tuple[str, ...] = ()
    cpu_package: str | None = None
    any_cudnn: str | None = None
    python: str | None = None
    note: str | None = None

    def objection(self, machine: Machine) -> str | None:
        """Why it cannot run here."""
        architectures = self.architectures.split()
        lacking = (lacks_code(self.framework, architectures, gpu) for gpu in machine.usable)
        return next(filter(None, [*lacking, driver_too_old((self.cuda,), machine)]), None)


class _Dropped(msgspec.Struct, frozen=True):
    release: str
    capability: tuple[int, int]
    source: str


class _Rules(msgspec.Struct, frozen=True):
    drivers: dict[int, str]
    cudnn: _Dropped
    ptx_fails_from: dict[str, tuple[int, int]]
    builds: list[Build]


@cache
def rules() -> _Rules:
    return msgspec.toml.decode(Path(__file__).with_name("builds.toml").read_bytes(), type=_Rules)


def can_run(framework: str, version: Version, machine: Machine) -> bool:
    return any(
        build.framework == framework
        and version in SpecifierSet(build.releases)
        and (version.local or "") in build.tags
        and not build.objection(machine)
        for build in rules().builds
    )


def driver_too_old(built: tuple[int, ...], machine: Machine) -> str | None:
    """From CUDA 11 on, any driver of the same major version will do."""
    needed, oldest = built[: 2 if built[0] < 11 else 1], rules().drivers.get(built[0])
    offered = machine.cuda and (machine.cuda // 1000, machine.cuda % 1000 // 10)
    wants = f"CUDA {'.'.join(map(str, needed))} needs {f'driver {oldest}' if oldest else 'more'}"
    if offered and offered < needed:
        return f"{wants}, and driver {machine.driver} runs CUDA {offered[0]}.{offered[1]} at most"
    # What the loaded libcuda offers decides: cuda-compat puts a newer one on an old driver.
    if not offered and oldest and () < release(machine.driver)[:1] < release(oldest)[:1]:
        return f"{wants}, and this is {machine.driver}"
    return None


def lacks_code(package: str, architectures: Sequence[str], gpu: Gpu) -> str | None:
    if not (gpu.capability and architectures):
        return None
    if not has_code_for(architectures, gpu.capability):
        return f"no code for {card(gpu)}"
    ptx_fails = gpu.capability >= rules().ptx_fails_from.get(package, (99, 0))
    if ptx_fails and needs_ptx(architectures, gpu):
        return f"no machine code for {card(gpu)}, and its PTX does not compile for such cards"
    return None


def needs_ptx(architectures: Sequence[str], gpu: Gpu) -> bool:
    native = ["sm_" + re.sub(r"\D", "", each) for each in architectures]
    return bool(gpu.capability and not has_code_for(native, gpu.capability))


def has_code_for(architectures: Sequence[str], capability: tuple[int, int]) -> bool:
    """Machine code (sm_) runs on later minor versions, and PTX (compute_) on anything later."""
    for architecture in architectures:
        built = divmod(int(re.sub(r"\D", "", architecture) or 0), 10)
        if built <= capability and (built[0] == capability[0] or not architecture.startswith("sm")):
            return True
    return False


def dropped_by_cudnn(gpu: Gpu) -> bool:
    """Whether it needs a cuDNN from before `rules().cudnn.release`."""
    return bool(gpu.capability and gpu.capability < rules().cudnn.capability)


def without(old: Gpu, machine: Machine) -> str | None:
    """How to leave out a card that is older than the others, such as one for the display."""
    newer = [gpu for gpu in machine.usable if (gpu.capability or ()) > (old.capability or ())]
    uuids, names = ",".join(gpu.uuid for gpu in newer), listed(str(gpu.name) for gpu in newer)
    return f"set CUDA_VISIBLE_DEVICES={uuids} to use only {names}" if newer else None


def card(gpu: Gpu) -> str:
    return f"{gpu.name} (compute capability {'.'.join(map(str, gpu.capability or '?'))})"
