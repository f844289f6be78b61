"""What this build says of itself. Importing it may fail, which is a finding."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys
from typing import Any

import tensorflow as tf

from ...protocol import Surveyed


def describe_build(facts: Surveyed) -> None:
    cuda = str(_build_info().get("cuda_version", ""))
    if cuda.startswith("64_"):  # Windows builds give the DLL's suffix: 64_112, or 64_12
        cuda = f"{cuda[3:5]}.{cuda[5:] or 0}"
    facts.version, facts.cuda = tf.__version__, cuda or None
    facts.cuda_build = tf.test.is_built_with_cuda()
    facts.architectures = list(_build_info().get("cuda_compute_capabilities") or _in_header())
    header = _header("cudnn/include/cudnn_version.h") or _header("cudnn/cudnn_version.h")
    built_with = re.findall(r"#define CUDNN_M(?:AJ|IN)OR +(\d+)", header)
    facts.oldest_cudnn = ".".join(built_with) or None


def load_cudnn(facts: Surveyed) -> None:
    major = str(_build_info().get("cudnn_version", 9)).rpartition("_")[2].partition(".")[0]
    name = f"cudnn64_{major}.dll" if sys.platform == "win32" else f"libcudnn.so.{major}"
    # TensorFlow opens the file itself, so its own search path decides which one loads.
    try:
        tf.load_op_library(name)
    except (tf.errors.OpError, RuntimeError) as error:
        # TensorFlow 2.16.1 does not look where its own extra installs cuDNN. That copy is
        # still worth checking, since the cure is to put it on the path.
        in_wheel = os.path.join(facts.wheel_folder or "", "lib", name)
        if "cannot open" in str(error) and facts.wheel_folder and os.path.exists(in_wheel):
            facts.cudnn_off_path = True
            ctypes.CDLL(in_wheel)
        else:
            facts.cudnn_error = str(error)


def _build_info() -> Any:
    return getattr(tf.sysconfig, "get_build_info", dict)()


def _in_header() -> list[str]:
    """TensorFlow 2.22 lists its architectures only in a header. Wheels have PTX for the last."""
    header = _header("cuda/cuda_config.h")
    listed = re.search(r"#define TF_CUDA_COMPUTE_CAPABILITIES +([\d, ]+)", header)
    if not listed:
        return []
    *native, last = re.findall(r"\d+", listed[1])
    return [*(f"sm_{number}" for number in native), f"compute_{last}"]


def _header(name: str) -> str:
    path = os.path.join(tf.sysconfig.get_include(), "third_party/gpus", name)
    with contextlib.suppress(OSError), open(path) as file:
        return file.read()
    return ""
