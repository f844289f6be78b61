"""Facts about an interpreter's environment. With `deep`, also load its framework and cuDNN.

Each fact is sent as soon as it is known, because a broken cuDNN 8 aborts the process.
"""

from __future__ import annotations

import contextlib
import ctypes
import glob
import importlib.util
import os
import platform
import re
import sys
from typing import Any

from .events import Events

_PACKAGE = re.compile(
    r"(tensorflow(?:_cpu|_gpu|_intel)?|tf_nightly|(?:tf_)?keras|torch"
    r"|nvidia_cudnn_cu\d+|nvidia_cuda_runtime(?:_cu\d+)?)-([^-]+)(?:-py.*)?\.(?:dist|egg)-info",
    re.I,
)
_CUDNN_FILE = re.compile(r"(lib)?cudnn\w*\.(so|dll)")
# The function that makes the main library load each part and compare versions.
_VERSION_CHECKS = {
    8: ["OpsInfer", "OpsTrain", "AdvInfer", "AdvTrain"],
    9: ["Graph", "Ops", "Adv"],
}


def main(framework: str, depth: str) -> None:
    events = Events()
    # importlib.metadata came with Python 3.8.
    packages: dict[str, str] = {}
    for folder in filter(os.path.isdir, reversed(sys.path)):
        matches = filter(None, map(_PACKAGE.fullmatch, os.listdir(folder)))
        packages.update((match[1].lower().replace("_", "-"), match[2]) for match in matches)
    spec = importlib.util.find_spec(framework)
    events.send(
        python=platform.python_version(),
        packages=packages,
        # A mere folder of that name is no install, but a package that lost its files is one.
        installed=bool(spec and spec.origin not in (None, "namespace")) or framework in packages,
        wheel_folder=_wheel_folder(),
    )
    if depth == "deep":
        (_load_torch if framework == "torch" else _load_tensorflow)(events)
        _check_cudnn(events)
    events.send(finished=True)


def _load_torch(events: Events) -> None:
    import torch

    flags = getattr(torch._C, "_cuda_getArchFlags", lambda: None)()
    events.send(
        version=torch.__version__,
        cuda_build=bool(torch.version.cuda),
        cuda=torch.version.cuda,
        architectures=(flags or "").split(),
    )
    if torch.version.cuda:
        try:
            events.send(cudnn_number=torch.backends.cudnn.version())
        except RuntimeError as error:
            events.send(cudnn_error=str(error))


def _load_tensorflow(events: Events) -> None:
    import tensorflow as tf

    build: Any = getattr(tf.sysconfig, "get_build_info", dict)()
    cuda = str(build.get("cuda_version", ""))
    if cuda.startswith("64_"):  # Windows builds give the DLL's suffix: 64_112, or 64_12
        cuda = f"{cuda[3:5]}.{cuda[5:] or 0}"
    events.send(
        version=tf.__version__,
        cuda_build=tf.test.is_built_with_cuda(),
        cuda=cuda or None,
        architectures=list(build.get("cuda_compute_capabilities") or _in_header(tf)),
    )
    if tf.test.is_built_with_cuda():
        major = str(build.get("cudnn_version", 9)).rpartition("_")[2].partition(".")[0]
        name = f"cudnn64_{major}.dll" if sys.platform == "win32" else f"libcudnn.so.{major}"
        # TensorFlow opens the file itself, so its own search path decides which one loads.
        try:
            tf.load_op_library(name)
        except (tf.errors.OpError, RuntimeError) as error:
            # TensorFlow 2.16.1 does not look where its own extra installs cuDNN. That copy is
            # still worth checking, since the cure is to put it on the path.
            in_wheel = os.path.join(_wheel_folder() or "", "lib", name)
            if "cannot open" in str(error) and os.path.isabs(in_wheel) and os.path.exists(in_wheel):
                events.send(cudnn_off_path=True)
                ctypes.CDLL(in_wheel)
            else:
                events.send(cudnn_error=str(error))


def _in_header(tf: Any) -> list[str]:
    """TensorFlow 2.22 lists its architectures only in a header. Wheels have PTX for the last."""
    header = os.path.join(tf.sysconfig.get_include(), "third_party/gpus/cuda/cuda_config.h")
    with contextlib.suppress(OSError), open(header) as file:
        listed = re.search(r"#define TF_CUDA_COMPUTE_CAPABILITIES +([\d, ]+)", file.read())
        if listed:
            *native, last = re.findall(r"\d+", listed[1])
            return [*(f"sm_{number}" for number in native), f"compute_{last}"]
    return []


def _wheel_folder() -> str | None:
    folders = [os.path.join(folder, "nvidia", "cudnn") for folder in sys.path]
    return next(filter(os.path.isdir, folders), None)


def _check_cudnn(events: Events) -> None:
    mains = [path for path in _loaded_files() if re.search(r"cudnn(64_\d+\.dll|\.so)", path)]
    if not mains:
        return  # none was found, or it is linked into the framework
    library = ctypes.CDLL(mains[0])
    library.cudnnGetVersion.restype = ctypes.c_size_t
    events.send(cudnn_files=_loaded_files())
    number = library.cudnnGetVersion()
    events.send(cudnn_number=number)
    statuses = {}
    for part in _VERSION_CHECKS.get(number // (10_000 if number >= 90_000 else 1000), []):
        events.send(loading=part)
        with contextlib.suppress(AttributeError):
            statuses[part] = getattr(library, f"cudnn{part}VersionCheck")()
        events.send(loading=None, cudnn_statuses=statuses, cudnn_files=_loaded_files())
    beside = glob.glob(os.path.join(glob.escape(os.path.dirname(mains[0])), "*cudnn*"))
    events.send(cudnn_neighbours=[os.path.basename(path) for path in beside])


def _loaded_files() -> list[str]:
    paths: Any = []
    if sys.platform == "win32":
        modules, size = (ctypes.c_void_p * 4096)(), ctypes.c_ulong()
        ctypes.windll.psapi.EnumProcessModules(
            ctypes.c_void_p(-1), modules, ctypes.sizeof(modules), ctypes.byref(size)
        )
        name = ctypes.create_unicode_buffer(4096)
        for module in filter(None, modules):
            ctypes.windll.kernel32.GetModuleFileNameW(ctypes.c_void_p(module), name, len(name))
            paths.append(name.value)
    elif sys.platform == "linux":
        with open("/proc/self/maps") as maps:
            paths = [line.rstrip("\n").split(None, 5)[-1] for line in maps]
    return sorted({path for path in paths if _CUDNN_FILE.match(os.path.basename(path))})
