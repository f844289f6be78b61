"""The Python that a notebook's kernel runs in."""

import os
import shutil
from pathlib import Path
from string import Template

import msgspec

from repro.common.errors import InputError, read_text
from repro.common.paths import PYTHON

_LARGEST_NOTEBOOK = 2**30


class _Named(msgspec.Struct):
    name: str = "python3"


class _Metadata(msgspec.Struct):
    kernelspec: _Named = msgspec.field(default_factory=_Named)


class _Cell(msgspec.Struct):
    cell_type: str
    source: str | list[str]


class _Notebook(msgspec.Struct):
    cells: list[_Cell]
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)


class Kernel(msgspec.Struct):
    argv: list[str]
    env: dict[str, str] = {}


def kernel_of(notebook: Path, python: str | None) -> Kernel:
    """By its kernel spec, unless `python` is given."""
    try:
        read = msgspec.json.decode(read_text(notebook, _LARGEST_NOTEBOOK), type=_Notebook)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{notebook}: not a notebook of format 4: {error}") from None
    if not any(cell.cell_type == "code" and "".join(cell.source).strip() for cell in read.cells):
        raise InputError(f"{notebook}: it has no code to run")
    return Kernel([python]) if python else _from_spec(read.metadata.kernelspec.name)


def _from_spec(name: str) -> Kernel:
    from jupyter_core.paths import jupyter_path

    # Jupyter looks first in the environment that it is in, and the user's is the one on PATH.
    on_path = shutil.which("python") or shutil.which("python3")
    theirs = [Path(on_path).parent.parent / "share/jupyter/kernels"] if on_path else []
    folders = [*theirs, *map(Path, jupyter_path("kernels"))]
    for file in (Path(folder, name.lower(), "kernel.json") for folder in folders):
        if file.is_file():
            try:
                kernel = msgspec.json.decode(read_text(file), type=Kernel)
            except ValueError as error:
                raise InputError(f"{file}: {error}") from None
            if not (kernel.argv and Path(kernel.argv[0]).name.startswith("python")):
                raise InputError(f"the kernel {name!r} does not start Python itself; give --python")
            # A bare `python` is that of the spec's own environment.
            own = file.parent.parent.parent.parent.parent / PYTHON
            is_bare = kernel.argv[0] in ("python", "python3") and own.exists()
            env = {k: Template(v).safe_substitute(os.environ) for k, v in kernel.env.items()}
            return Kernel([str(own) if is_bare else kernel.argv[0]], env)
    if name == "python3" and on_path:
        return Kernel([on_path])
    raise InputError(f"the notebook's kernel, {name!r}, is not installed here; give --python PATH")
