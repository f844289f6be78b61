"""Run gpu_check.py on a GPU machine that has no network, and change nothing there.

    python scripts/offline.py pack [3.12]     with a network: wheels for that Python, into .whl/
    python scripts/offline.py check [...]     there, in a copy of the checkout

The machine needs its framework, NumPy and SciPy. This file needs only the standard library.
"""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WHEELS = ROOT / ".whl"
_TOO_LARGE = ("numpy", "scipy", "uv", "pip")  # with no network, the last two have no use
_PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{glibc}_x86_64" for glibc in range(17, 29))]


def pack(python_version: str = "3.12") -> int:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = [each for each in project["dependencies"] if not each.startswith(_TOO_LARGE)]
    shutil.rmtree(WHEELS, ignore_errors=True)
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    command += [f"--python-version={python_version}", f"--dest={WHEELS}"]
    command += [f"--platform={platform}" for platform in _PLATFORMS]
    return subprocess.run([*command, *wanted]).returncode


def check(*options: str) -> int:
    installed = {_normal(each.name) for each in importlib.metadata.distributions()}
    with tempfile.TemporaryDirectory() as site:
        for wheel in WHEELS.glob("*.whl"):
            if _normal(wheel.name.partition("-")[0]) not in installed:
                zipfile.ZipFile(wheel).extractall(site)
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT), site]))
        command = [sys.executable, str(ROOT / "scripts/gpu_check.py"), *options]
        return subprocess.run(command, env=os.environ | {"PYTHONPATH": path}).returncode


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["pack", *version] if len(version) < 2:
            sys.exit(pack(*version))
        case ["check", *options]:
            sys.exit(check(*options))
    sys.exit(__doc__)
