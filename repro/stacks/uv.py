"""All that is asked of uv, with the user's index settings and the product's own cache."""

import ast
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import Version

from repro.common.errors import InstallError, UnavailableError
from repro.common.paths import cache_folder
from repro.common.versions import as_pins
from repro.stacks.cache import DOWNLOADS, ENVIRONMENTS, use

# uv reads its own settings, but not pip's. Each is pip's name, uv's, and what joins a list.
_FROM_PIP = [
    ("index-url", "UV_INDEX_URL", " "),
    ("extra-index-url", "UV_EXTRA_INDEX_URL", " "),
    ("find-links", "UV_FIND_LINKS", ","),
    ("trusted-host", "UV_INSECURE_HOST", " "),
    ("cert", "SSL_CERT_FILE", " "),
    ("proxy", "ALL_PROXY", " "),
]
_UV_INDEXES = {"UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"}
_FULL_DISK = re.compile(r"No space left|not enough space|quota exceeded|File too large", re.I)
_NO_NETWORK = re.compile(
    r"Failed to fetch|error sending request|network (was|connectivity is) disabled|timed out"
    r"|HTTP status|error decoding response|\b40[13] (Unauthorized|Forbidden)",
    re.I,
)


class _Installed(msgspec.Struct):
    name: str
    version: str


class _Wheel(msgspec.Struct):
    size: int = 0


class _Locked(msgspec.Struct):
    wheels: list[_Wheel] = []


class _Lock(msgspec.Struct):
    packages: list[_Locked] = []


@cache
def installed(python: str) -> dict[str, str]:
    listed = _uv("pip", "list", "--format=json", f"--python={python}", offline=True)
    packages = msgspec.json.decode(listed, type=list[_Installed])
    return {canonicalize_name(each.name): each.version for each in packages}


def releases(name: str, specifier: str, *where: str) -> Iterator[Version]:
    """Those with a wheel for here that are not yanked, from the newest down.

    `where` is uv's options for the Python. uv has no listing, so each is resolved in turn.
    """
    wanted = [specifier] if specifier else []
    while True:
        try:
            asked = name + ",".join(wanted)
            found = _compile([asked], "--no-deps", "--no-build", *where)
        except UnavailableError:
            return
        version = Version(_versions(found)[name])
        yield version
        wanted.append(f"!={version}")


def resolve(requirements: Sequence[str], python: str, *options: str) -> dict[str, str]:
    """All that they need, keeping what is installed where possible. They override others' pins."""
    with tempfile.TemporaryDirectory() as temporary:
        Path(temporary, "kept").write_text("\n".join(as_pins(installed(python))))
        Path(temporary, "overrides").write_text("\n".join(requirements))
        files = ["--output-file", f"{temporary}/kept", "--overrides"]
        files.append(Path(temporary, "overrides").as_uri())  # uv would split a path at spaces
        return _versions(_compile(requirements, f"--python={python}", *files, *options))


def download_size(requirements: Sequence[str], *where: str) -> int | None:
    """None unless the indexes give every size."""
    lock = msgspec.toml.decode(_compile(requirements, "--format=pylock.toml", *where), type=_Lock)
    sizes = [each.wheels[0].size for each in lock.packages if each.wheels]
    return sum(sizes) if all(sizes) else None


def make_environment(path: Path, python: str) -> None:
    _uv("venv", "--relocatable", "--no-project", f"--python={python}", str(path))


def install(python: str, *arguments: str, seconds: float | None = None) -> None:
    """uv shows sizes and progress itself."""
    command = ["pip", "install", f"--python={python}", *arguments]
    try:
        code = subprocess.run(
            [_program(), *command, *_pip_options()],
            env=_variables(),
            stdin=subprocess.DEVNULL,
            stdout=2,
            timeout=seconds,
        ).returncode
    except subprocess.TimeoutExpired:
        raise InstallError("its download did not fit the time budget") from None
    if code:
        _uv(*command)  # once more, to read why


def _versions(compiled: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^(\w[\w.-]*)==(\S+)", compiled))


def _compile(requirements: Sequence[str], *options: str) -> str:
    plain = ["--no-header", "--no-annotate"]
    return _uv("pip", "compile", "-", *plain, *options, stdin="\n".join(requirements))


def _uv(*arguments: str, stdin: str = "", offline: bool = False) -> str:
    options = ["--no-cache"] if offline else _pip_options()
    done = subprocess.run(
        [_program(), *arguments, *options, "--color=never"],
        env=os.environ if offline else _variables(),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if not done.returncode:
        return done.stdout
    said = " ".join(done.stderr[max(0, done.stderr.find("error:")) :].split())
    said = re.sub(r"(?<=://)[^/@\s]+@", "", said)  # an index's password
    said = said.removeprefix("error: ").replace(" cause:", ":")[:600]
    if _FULL_DISK.search(done.stderr):
        advice = "run `repro cache --clear`, or set REPRO_CACHE to another disk"
        raise InstallError(f"the disk is full ({said}); {advice}")
    if _NO_NETWORK.search(done.stderr):
        advice = "check the network, and `pip config list`"
        raise InstallError(f"the package index cannot be reached ({said}); {advice}")
    # Only what is wrong with a release itself may make a search go on without it.
    if re.search("No solution|Failed to (build|extract|install|read)|is invalid|zip", done.stderr):
        raise UnavailableError(said)
    raise InstallError(f"uv ended with {done.returncode}: {said}")


def _program() -> str:
    from uv import find_uv_bin  # only now, since a machine with no network may do without it

    return find_uv_bin()


def _variables() -> dict[str, str]:
    use(cache_folder())
    pip = _pip_settings()
    ours = {name: join.join(pip[key].split()) for key, name, join in _FROM_PIP if key in pip}
    if _UV_INDEXES & os.environ.keys():
        ours = {name: value for name, value in ours.items() if name not in _UV_INDEXES}
    elif "extra-index-url" in pip:
        ours["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # as pip does
    return (
        ours
        | dict(os.environ)
        | {"UV_CACHE_DIR": str(cache_folder() / DOWNLOADS)}
        | {"UV_PYTHON_INSTALL_DIR": str(cache_folder() / ENVIRONMENTS / "pythons")}
    )


def _pip_options() -> list[str]:
    no_index = _pip_settings().get("no-index", "").lower() in ("1", "true", "yes", "on")
    return ["--no-index"] if no_index else []


@cache
def _pip_settings() -> dict[str, str]:
    command = [sys.executable, "-m", "pip", "config", "list"]
    lines = subprocess.run(
        command, capture_output=True, text=True, errors="replace"
    ).stdout.splitlines()
    listed = dict(line.split("=", 1) for line in lines if "=" in line)
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")  # the weakest first
        for key, value in listed.items()
        if key.startswith(section)
    }
