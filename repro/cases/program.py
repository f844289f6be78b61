"""Digests of a command's own code, so that an edit shows."""

import ast
import contextlib
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from repro.cases.case import Command, digest

_CODE = re.compile(r"[^\s'\"=;|&()]+\.(?:py|ipynb|sh|ya?ml|toml|cfg|ini)\b")
_MOST_FILES, _LARGEST = 200, 2**24


class Program(NamedTuple):
    text: str  # with its folder
    code: str  # without its comments and its layout


def program_of(job: Command) -> Program:
    """Of the files that its arguments name, and of the modules beside them that those import."""
    folder = Path(job.folder)
    named = [name for word in job.arguments for name in [word, *_CODE.findall(word)]]
    pending = [folder / name for name in named if _CODE.fullmatch(Path(name).name)]
    pending += [folder / job.arguments[0]] * job.arguments[0].startswith(".")
    pending += [path for word in job.arguments[1:] for path in _modules(word, folder)]
    pending += _imports(" ".join(job.arguments[2:3]), [folder])  # as after python -c
    texts: dict[Path, str] = {}
    for path in pending:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            if path not in texts and len(texts) < _MOST_FILES and path.stat().st_size < _LARGEST:
                texts[path] = text = _text(path)
                pending += _imports(text, [path.parent, folder])
                pending += [folder / name for name in _CODE.findall(text) if path.suffix == ".sh"]
    whole = hashlib.sha256("\0".join([str(folder.resolve()), *texts.values()]).encode())
    return Program(whole.hexdigest()[:12], digest([_code(text) for text in texts.values()]))


def _text(path: Path) -> str:
    text = path.read_text("utf-8-sig", "replace")
    if path.suffix != ".ipynb":
        return text
    cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    return "\n".join("".join(cell["source"]) for cell in cells)


def _code(text: str) -> str:
    try:
        return ast.unparse(ast.parse(text))
    except (SyntaxError, ValueError, RecursionError):
        return re.sub(r"#.*|\s+", "", text)


def _imports(text: str, folders: list[Path]) -> Iterator[Path]:
    for module, names in re.findall(r"(?:from +([\w.]+) +)?import +\(?([\w., ]+)", text):
        for name in [module, *(f"{module}.{each}" for each in re.findall(r"[\w.]+", names))]:
            yield from (path for folder in folders for path in _modules(name.strip("."), folder))


def _modules(name: str, folder: Path) -> list[Path]:
    if not re.fullmatch(r"\w+(\.\w+)*", name) or len(name) > 200:
        return []
    stem = folder.joinpath(*name.split("."))
    return [stem.with_suffix(".py"), stem / "__init__.py", stem / "__main__.py"]
