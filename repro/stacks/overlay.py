"""An overlay: a folder of other releases that goes in front of an interpreter's own."""

import contextlib
import os
import sys
from collections.abc import Mapping
from importlib.metadata import Distribution, distributions
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from repro.cases.case import digest
from repro.common.errors import InstallError, UnavailableError
from repro.common.paths import WORKER
from repro.common.versions import Pins, as_pins, by_name, is_wheel_of, release
from repro.isolation.supervisor import ask
from repro.outcomes.vocabulary import Framework
from repro.records.journal import ANOTHER_COPY
from repro.stacks import cache, uv
from repro.stacks.builds import rules
from repro.worker.frameworks import TRAITS
from repro.worker.protocol import REPLACED_VARIABLE, Loaded

_DESCRIPTION = "overlay.json"
_FORMAT = 1
_IMPORT_PATIENCE = 300.0
_MODULE_FILES = (".py", ".so", ".pyd")


class _Package(msgspec.Struct, frozen=True):
    version: str
    modules: tuple[str, ...]
    libraries: tuple[str, ...]  # only of a package that has no modules


class Overlay(msgspec.Struct, frozen=True):
    packages: tuple[tuple[str, _Package], ...]  # those asked for, without what they brought along
    preload: str | None = None
    folder: str = ""

    @property
    def pins(self) -> Pins:
        return as_pins({name: package.version for name, package in self.packages})

    @property
    def has_cudnn(self) -> bool:
        return any(is_cudnn(name) for name, _ in self.packages)

    def applied(self, env: Mapping[str, str]) -> dict[str, str]:
        windows = sys.platform == "win32"
        libraries = Path(self.folder).glob(f"nvidia/*/{'bin' if windows else 'lib'}")
        ahead = {
            "PYTHONPATH": [self.folder],  # torch looks for cuDNN there, and only there
            "PATH" if windows else "LD_LIBRARY_PATH": sorted(map(str, libraries)),
            "LD_PRELOAD": [self.preload] if self.preload else [],
        }
        changed = {
            name: os.pathsep.join(filter(None, [*values, env.get(name)]))
            for name, values in ahead.items()
            if values
        }
        changed[REPLACED_VARIABLE] = msgspec.json.encode(dict(self.packages)).decode()
        if self.has_cudnn:
            changed["PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK"] = "1"
        return {**env, **changed}

    def versions(self, files: Mapping[str, list[str]]) -> dict[str, str]:
        """What these loaded files amount to."""
        return {
            name: ANOTHER_COPY if self._foreign(files[name]) else package.version
            for name, package in self.packages
            if files.get(name)
        }

    def doubt(self, files: Mapping[str, list[str]] | None) -> str | None:
        """Why these loaded files are not the releases that were asked for."""
        if files is None:
            return f"nothing shows that {self.pins[0]} loaded: no Python in it heeded PYTHONPATH"
        for name, package in self.packages:
            if foreign := self._foreign(files.get(name, [])):
                return f"{foreign[0]} loaded instead of {name}=={package.version}"
            if is_cudnn(name) and not files.get(name):
                return f"{name}=={package.version} was never loaded, as in a CPU-only build"
        return None

    def _foreign(self, files: list[str]) -> list[str]:
        return [file for file in files if not Path(file).is_relative_to(self.folder)]


def is_cudnn(name: str) -> bool:
    return is_wheel_of("cudnn", name)


def computing_package(name: str) -> str | None:
    """For one such as torch, or a variant of it such as tensorflow-cpu."""
    stem = name.removesuffix("-cpu").removesuffix("-gpu")
    return stem if any(traits.package == stem for traits in TRAITS.values()) else None


def users_of(name: str) -> list[Framework]:
    """The frameworks of which this package is a part."""
    stem = computing_package(name) or name
    return [framework for framework, traits in TRAITS.items() if stem in traits.packages]


def overlay(python: str, pins: Pins, seconds: float | None = None) -> Overlay:
    """From the cache, with no network, if it was made before. `seconds` limits the download."""
    name = _entry_name(python, pins)
    try:
        folder = cache.entry(cache.OVERLAYS, name, lambda at: _build(at, python, pins, seconds))
    except UnavailableError as error:
        raise UnavailableError(str(error), pins) from None
    except InstallError as error:
        raise InstallError(f"cannot install {' '.join(pins)}: {error}") from None
    described = msgspec.json.decode((folder / _DESCRIPTION).read_bytes(), type=Overlay)
    return msgspec.structs.replace(described, folder=str(folder))


def is_cached(python: str, pins: Pins) -> bool:
    return cache.has(cache.OVERLAYS, _entry_name(python, pins))


def _entry_name(python: str, pins: Pins) -> str:
    readable = "+".join(pin.replace("==", "-") for pin in pins)[:100]
    return f"{readable}-{digest([_FORMAT, python, pins, uv.installed(python)])}"


def exact_version(name: str, typed: str, python: str) -> str:
    """The same kind of build as is installed, such as +cpu. 9.20 means the newest 9.20.x."""
    candidates = [f"=={typed}"]
    if not Version(typed).local:
        local = Version(uv.installed(python).get(name, "0")).local
        candidates.insert(0, f"=={typed}+{local}" if local else f"==={typed}")
        candidates += [] if Version(typed).is_prerelease else [f"=={typed}.*"]
    for candidate in candidates:
        with contextlib.suppress(UnavailableError):
            return uv.resolve([name + candidate], python, "--no-deps")[name]
    newest = next(uv.releases(name, "", f"--python={python}"), None)
    if not newest:
        raise UnavailableError(f"the indexes offer no {name} for this Python; check its name")
    raise UnavailableError(f"the indexes offer no {name} {typed} for here; the newest is {newest}")


def _build(folder: Path, python: str, pins: Pins, seconds: float | None) -> None:
    have = uv.installed(python)
    asked = {name: exact_version(name, typed, python) for name, typed in by_name(pins).items()}
    with_extra = [build for build in rules().builds if build.extra and any(map(is_cudnn, have))]
    extras = {build.framework: f"[{build.extra}]" for build in with_extra}
    needed = uv.resolve([f"{n}{extras.get(n, '')}==={v}" for n, v in asked.items()], python)
    # A framework finds its CUDA libraries beside itself.
    with_cuda = any(map(computing_package, asked))
    wanted = [
        f"{name}==={version}"
        for name, version in needed.items()
        if name in asked or have.get(name) != version or (with_cuda and name.startswith("nvidia"))
    ]
    uv.install(python, f"--target={folder}", "--no-deps", *wanted, seconds=seconds)
    (folder / "nvidia" / "__init__.py").unlink(missing_ok=True)  # it would hide the others
    found = {canonicalize_name(d.name): d for d in distributions(path=[str(folder)])}
    packages = tuple((name, _described(found[canonicalize_name(name)])) for name in asked)
    # Older releases of torch link to their own cuDNN by its path.
    linked = "torch" in have and not with_cuda and release(have["torch"]) < (2, 11)
    cudnn = next(folder.glob("nvidia/cudnn/lib/libcudnn.so.?"), None)
    made = Overlay(packages, cudnn.name if cudnn and linked else None, str(folder))
    _require_importable(made, python)
    (folder / _DESCRIPTION).write_bytes(msgspec.json.encode(made))


def _require_importable(made: Overlay, python: str) -> None:
    """Keras imports only on a back end that is installed, so each one is tried."""
    have = {computing_package(name) for name in [*uv.installed(python), *dict(made.packages)]}
    users = [TRAITS[each] for name, _ in made.packages for each in users_of(name)]
    for variables in [traits.variables for traits in users if traits.package in have] or [{}]:
        env = made.applied({**os.environ, **variables, "CUDA_VISIBLE_DEVICES": "-1"})
        reply = ask(Loaded, [python, str(WORKER), "replaced"], env, _IMPORT_PATIENCE)
        if reply.ending.code != 3:
            return
    said = reply.output.decode(errors="replace").strip().splitlines()[-1]
    raise UnavailableError(f"it cannot be imported in {python}: {said}")


def _described(package: Distribution) -> _Package:
    files = [file for file in package.files or [] if file.parts[0] != "nvidia"]
    tops = {f.parts[0] for f in files if f.parts[1:] == ("__init__.py",)}
    tops |= {f.name.split(".")[0] for f in files if not f.parts[1:] and f.suffix in _MODULE_FILES}
    own = package.name.lower().replace("-", "_")
    modules = sorted(tops, key=lambda top: (not own.startswith(top.lower()), top[0] == "_", top))
    libraries = [f.name for f in package.files or [] if {".so", ".dll"} & set(f.suffixes)]
    return _Package(package.version, tuple(modules), () if modules else tuple(libraries))
