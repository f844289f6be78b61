"""Set up .venv, then run the suite (`python quickstart.py`) or the project's tests (`... test`).

Further arguments go to pytest.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def python(*arguments: str) -> int:
    # Files are compiled when they are first used, and that must be kept.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return subprocess.run([str(PYTHON), *arguments], cwd=ROOT, env=env).returncode


def install(extras: str) -> None:
    print(f"installing .[{extras}] in .venv", flush=True)
    if python("-m", "pip", "install", "--quiet", "--no-compile", "--editable", f".[{extras}]"):
        sys.exit("setting up failed: see the output above")


def main(arguments: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("this needs Python 3.11 or newer")
    if not any(PYTHON.parent.glob("pip*")):
        venv.create(ROOT / ".venv", with_pip=True, symlinks=sys.platform != "win32")
    if arguments[:1] == ["test"]:
        install("dev,notebooks-and-lightning,tested")
        return python("-m", "pytest", "-n", "3", "--dist=worksteal", *arguments[1:])
    install("dev")
    # With 1, one framework may still be there, and the run says what is wrong with the other.
    if python("-m", "repro", "setup") not in (0, 1):
        sys.exit("setting up failed: see the output above")
    return python("-m", "repro", "run", *arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
