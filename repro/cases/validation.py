"""Turn TOML values into types, with errors that name the key and the nearest valid word."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from repro.common.errors import InputError, suggest
from repro.worker.job import Layer, Model

T = TypeVar("T")

# Values that are the user's own text, where letter case matters.
_VERBATIM = {
    "env",
    "command",
    "progress",
    "name",
    "source",
    "title",
    "ending",
    "tests",
    "python",
    "options",
    "against",
}


def lowercased(value: Any) -> Any:
    """Fold keys and our own words to lower case, so that `cell = "LSTM"` works."""
    if isinstance(value, dict):
        folded = {
            key.lower(): item if key.lower() in _VERBATIM else lowercased(item)
            for key, item in value.items()
        }
        if len(folded) < len(value):
            twice = next(key for key in value if sum(k.lower() == key.lower() for k in value) > 1)
            raise InputError(f"the key {twice!r} is given twice, in different letter case")
        return folded
    if isinstance(value, list):
        return [lowercased(item) for item in value]
    return value.lower() if isinstance(value, str) else value


def convert(value: object, kind: type[T], where: str = "") -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
    path = path.rstrip("`")
    keys = re.findall(r"\.(\w+)", path)
    if unknown := re.match(r"Object contains unknown field `(.*)`", problem, re.S):
        problem = f"unknown key {unknown[1]!r}; {suggest(unknown[1], _words(kind, keys))}"
    elif invalid := re.match(r"Invalid (?:enum )?value '?(.*?)'?$", problem, re.S):
        problem = f"unknown value {invalid[1]!r}; {suggest(invalid[1], _words(kind, keys))}"
    else:
        problem = problem[0].lower() + problem[1:].replace(" | null", "")
        problem = problem.replace("object missing required field", "missing key")
    place = (where + path).lstrip(".")
    raise InputError(f"{place}: {problem}" if place else problem)


def model_from(table: dict[str, Any], where: str) -> Model:
    """msgspec passes over a dataclass's unknown keys, and a layer's keys depend on its type."""
    _require_keys(table, {*Model.__annotations__}, set(), where)
    layers = table.get("layers")
    for number, layer in enumerate(layers if isinstance(layers, list) else []):
        if not isinstance(layer, dict) or layer.get("type") not in list(_words(Layer, ["type"])):
            break  # `convert` says what is wrong with it
        keys = Layer.keys_of(layer["type"])
        needed = keys & {"units", "rate", "vocabulary", "size"}
        _require_keys(layer, keys | {"type"}, needed, f"{where}.layers[{number}]")
    return convert(table, Model, where)


def _require_keys(table: dict[str, Any], known: set[str], needed: set[str], where: str) -> None:
    if unknown := table.keys() - known:
        raise InputError(f"{where}: unknown key {min(unknown)!r}; {suggest(min(unknown), known)}")
    if missing := needed - table.keys():
        raise InputError(f"{where}: missing key `{min(missing)}`")


def _words(kind: type, keys: list[str]) -> Iterator[str]:
    """The keys or values that are valid at a path."""

    def walk(node: inspect.Type, keys: list[str]) -> Iterator[str]:
        if isinstance(node, inspect.UnionType):
            for member in node.types:
                yield from walk(member, keys)
        elif isinstance(node, inspect.CollectionType):
            yield from walk(node.item_type, keys)
        elif isinstance(node, inspect.LiteralType):
            yield from map(str, node.values)
        elif isinstance(node, inspect.StructType | inspect.DataclassType):
            for field in node.fields:
                if not keys:
                    yield field.encode_name
                elif field.encode_name == keys[0]:
                    yield from walk(field.type, keys[1:])

    return walk(inspect.type_info(kind), keys)
