"""Compare builds.toml with the newest wheel of each row. Run by `tox -e builds`, on Linux."""

import os
import re
import shutil
import sys
from importlib.metadata import distributions
from pathlib import Path

from repro.stacks import uv
from repro.stacks.builds import rules

folder = Path(sys.argv[1])
os.environ["REPRO_CACHE"] = str(folder / "cache")
wrong = 0
for build in [b for b in rules().builds if "" in b.tags and b.platform != "win32"]:
    offered = uv.releases(build.framework, build.releases, f"--python={sys.executable}")
    version, wheel = next(v for v in offered if not v.local), folder / "wheel"
    uv.install(
        sys.executable, "-q", "--no-deps", f"--target={wheel}", f"{build.framework}==={version}"
    )
    if build.framework == "torch":
        binary = (wheel / "torch/lib/libtorch_python.so").read_bytes()
        has = re.search(rb"sm_\d+(?: sm_\d+)+", binary)[0].decode()
    else:
        header = wheel / "tensorflow/include/third_party/gpus/cuda/cuda_config.h"
        has = re.search(r"COMPUTE_CAPABILITIES (.*)", header.read_text())[1]
    (package,) = distributions(path=[str(wheel)])
    cuda = int(re.search(r"nvidia.cudnn.cu(\d+)", " ".join(package.requires))[1])
    right = (cuda, re.findall(r"\d+", has)) == (build.cuda, re.findall(r"\d+", build.architectures))
    print("right" if right else "WRONG", build.framework, version, f"CUDA {cuda}", has, flush=True)
    wrong += not right
    shutil.rmtree(wheel)
    shutil.rmtree(folder / "cache")
sys.exit(wrong)
