"""Join the worker's own source into one file, with only the definitions that are used."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class _Definition:
    name: str
    source: str
    uses: frozenset[str]
    is_import: bool = False


def bundle(files: Sequence[Path], wanted: Iterable[str]) -> str:
    """The source of these names and all that they need, in the order of `files`.

    The files import each other's names unchanged, so no name may mean two things among them.
    """
    definitions: dict[str, _Definition] = {}
    for definition in (each for file in files for each in _definitions(file)):
        if definitions.setdefault(definition.name, definition) != definition:
            raise AssertionError(f"the worker defines {definition.name} twice")
    needed, pending = set(), list(wanted)
    while pending:
        if (name := pending.pop()) in definitions and name not in needed:
            needed.add(name)
            pending += definitions[name].uses
    kept = [each for each in definitions.values() if each.name in needed]
    imports = sorted(each.source for each in kept if each.is_import)
    return "\n\n\n".join(
        ["\n".join(imports), *(each.source for each in kept if not each.is_import)]
    )


def _definitions(file: Path) -> Iterator[_Definition]:
    """Top-level ones only. What stands under an `if` there is for type checking."""
    text = file.read_text(encoding="utf-8")
    lines = text.splitlines()
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
            origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                source = f"{origin}import {ast.unparse(alias)}"
                yield _Definition(alias.asname or alias.name, source, frozenset(), is_import=True)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            first = min(each.lineno for each in [node, *node.decorator_list])
            yield _Definition(node.name, _source(lines, first, node), frozenset(_uses(node)))
        elif isinstance(node, ast.Assign):
            name = ast.unparse(node.targets[0])
            yield _Definition(name, _source(lines, node.lineno, node), frozenset(_uses(node)))


def _source(lines: list[str], first: int, node: ast.stmt) -> str:
    """With the comment above it."""
    while first > 1 and lines[first - 2].startswith("#"):
        first -= 1
    return re.sub(r"  # type: ignore\S*", "", "\n".join(lines[first - 1 : node.end_lineno]))


def _uses(node: ast.AST) -> Iterator[str]:
    """Annotations are never evaluated, so they use nothing."""
    if isinstance(node, ast.Name):
        yield node.id
    for field, value in ast.iter_fields(node):
        if field not in ("annotation", "returns"):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from _uses(child)
