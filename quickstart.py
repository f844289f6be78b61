"""Set up .venv, then run the suite (`python quickstart.py`) or the project's tests (`... test`).

Further arguments go to pytest.
"""

import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
HAS_DRIVER = "from repro.gpu.devices import machine; exit(not machine().has_driver)"


def python(*arguments: str) -> int:
    return subprocess.run([str(PYTHON), *arguments], cwd=ROOT).returncode


def set_up(*arguments: str) -> None:
    print("setting up:", *arguments, flush=True)
    if python("-m", *arguments):
        sys.exit("setting up failed: see the output above")


def install(extras: str) -> None:
    set_up("pip", "install", "--quiet", "--editable", f".[{extras}]")


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("this needs Python 3.11 or newer")
    if not any(PYTHON.parent.glob("pip*")):
        venv.create(ROOT / ".venv", with_pip=True, symlinks=sys.platform != "win32")
    if arguments[:1] == ["test"]:
        install("dev,tensorflow,torch")
        return python("-m", "pytest", "-n", "2", *arguments[1:])
    install("dev")
    if python("-c", HAS_DRIVER) == 0:
        set_up("tox", "run", "-e", "tensorflow,torch")
    else:
        print("No NVIDIA driver was found, so this runs the CPU tier. No GPU will be tested.")
        install("tensorflow,torch")
    return python("-m", "repro", "run", *arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
