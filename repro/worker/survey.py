"""Facts about an interpreter's environment. With `deep`, also load its framework and cuDNN.

Each fact is sent as soon as it is known, because a broken cuDNN 8 aborts the process.
"""

from __future__ import annotations

import contextlib
import ctypes
import ctypes.util
import gc
import glob
import importlib.util
import os
import platform
import re
import sys

from .channel import Channel
from .frameworks import TRAITS, load_part
from .protocol import Surveyed
from .replaced import found_modules, loaded_files, loaded_libraries

_PACKAGE = re.compile(r"(\w+)-([^-]+)(?:-py.*)?\.(?:dist|egg)-info")
_VARIANT = re.compile(r"-(cu\d+|cpu|gpu|intel)$")
_CUDNN_FILE = re.compile(r"(lib)?cudnn\w*\.(so|dll)")
_CUBLAS_FILE = re.compile(r"libcublas\.so|cublas64_\d+\.dll")
_ZLIB = re.compile(r"zlibwapi\.dll")
# The function that makes the main library load each part and compare versions.
_VERSION_CHECKS = {
    8: ["OpsInfer", "OpsTrain", "AdvInfer", "AdvTrain"],
    9: ["Graph", "Ops", "Adv"],
}


def main(framework: str, depth: str) -> None:
    gc.disable()  # collecting would slow the imports, which leave little garbage
    channel, packages, traits = Channel(), _packages(), TRAITS[framework]
    facts = Surveyed(
        python=platform.python_version(),
        packages=packages,
        # A package that has lost its files is still installed.
        installed=all(n in packages or _is_module(n) for n in [traits.package, *traits.also_needs]),
        wheel_folder=_wheel_folder(),
    )
    channel.send(facts)
    if depth == "deep":
        own = load_part(framework, "survey")
        own.describe_build(facts)
        channel.send(facts)
        if facts.cuda_build:
            own.load_cudnn(facts)
            channel.send(facts)
        facts.cublas = _loaded_cublas()
        _check_cudnn(facts, channel)
    facts.loaded = {**loaded_files(), **found_modules()}
    facts.finished = True
    channel.send(facts)
    gc.freeze()  # or the exit would collect after all


def _is_module(name: str) -> bool:
    """A mere folder of that name is none."""
    spec = importlib.util.find_spec(name)
    return bool(spec and spec.origin not in (None, "namespace"))


def _packages() -> dict[str, str]:
    """By name, as the import path finds them. importlib.metadata came only with Python 3.8."""
    packages: dict[str, str] = {}
    for folder in filter(os.path.isdir, reversed(sys.path)):
        matches = filter(None, map(_PACKAGE.fullmatch, os.listdir(folder)))
        own = {match[1].lower().replace("_", "-"): match[2] for match in matches}
        # A folder further ahead also hides a package's variants, such as that for another CUDA.
        stems = {_VARIANT.sub("", name) for name in own}
        packages = {k: v for k, v in packages.items() if _VARIANT.sub("", k) not in stems}
        packages.update(own)
    return packages


def _wheel_folder() -> str | None:
    folders = [os.path.join(folder, "nvidia", "cudnn") for folder in sys.path]
    return next(filter(os.path.isdir, folders), None)


def _loaded_cublas() -> str | None:
    for path in _loaded_files(_CUBLAS_FILE):
        library, parts = ctypes.CDLL(path), [ctypes.c_int() for _ in range(3)]
        if not any(
            library.cublasGetProperty(i, ctypes.byref(part)) for i, part in enumerate(parts)
        ):
            return ".".join(str(part.value) for part in parts)
    return None


def _check_cudnn(facts: Surveyed, channel: Channel) -> None:
    mains = [path for path in _loaded_files() if re.search(r"cudnn(64_\d+\.dll|\.so)", path)]
    if not mains:
        return  # none was found, or it is linked into the framework
    library = ctypes.CDLL(mains[0])
    library.cudnnGetVersion.restype = ctypes.c_size_t
    facts.cudnn_files = _loaded_files()
    channel.send(facts)
    facts.cudnn_number = number = library.cudnnGetVersion()
    if sys.platform == "win32":  # torch has it beside cuDNN, and has loaded it
        facts.lacks_zlib = not (_loaded_files(_ZLIB) or ctypes.util.find_library("zlibwapi.dll"))
    for part in _VERSION_CHECKS.get(number // (10_000 if number >= 90_000 else 1000), []):
        facts.loading = part
        channel.send(facts)
        with contextlib.suppress(AttributeError):
            facts.cudnn_statuses[part] = getattr(library, f"cudnn{part}VersionCheck")()
        facts.loading, facts.cudnn_files = None, _loaded_files()
    beside = glob.glob(os.path.join(glob.escape(os.path.dirname(mains[0])), "*cudnn*"))
    facts.cudnn_neighbours = [os.path.basename(path) for path in beside]


def _loaded_files(name: re.Pattern[str] = _CUDNN_FILE) -> list[str]:
    return [path for path in loaded_libraries() if name.match(os.path.basename(path).lower())]
