"""Load a matrix file and expand it to cases."""

import itertools
import math
import tomllib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

from repro.cases.case import Case
from repro.cases.resolve import (
    NOT_AXES,
    Collect,
    CommandSettings,
    LawSettings,
    MatrixFile,
    ModelEntry,
    TestsSettings,
    cases_of_tests,
    command_case,
    law_case,
    model_case,
)
from repro.cases.validation import convert, lowercased, model_from
from repro.cases.vary import told_apart
from repro.common.errors import InputError, read_text, refuse_newer, suggest
from repro.common.paths import MATRICES
from repro.outcomes.endings import known_endings, spelled_out
from repro.outcomes.vocabulary import (
    DEFAULT_FRAMEWORKS,
    FRAMEWORKS,
    TIERS,
    Cause,
    Framework,
    Outcome,
    Tier,
    causes,
)
from repro.worker.job import Model

MAX_CASES = 100_000
Keys = dict[str, Any]


def is_shipped(name: str) -> bool:
    return any(name.lower() == path.stem for path in MATRICES.glob("*.toml"))


def find_matrix(name: str) -> Path:
    shipped = {path.stem: path for path in MATRICES.glob("*.toml")}
    if name.lower() in shipped:
        return shipped[name.lower()]
    if not Path(name).exists():
        raise InputError(f"{name}: no such file or shipped matrix; {suggest(name, shipped)}")
    return Path(name)


def load_matrix(
    name: str, tiers: Sequence[Tier], also: Sequence[Framework] = (), collect: Collect | None = None
) -> list[Case]:
    """The cases of a shipped matrix or a file. Both tiers are checked, whichever is asked for.

    An entry that names no framework runs in the default ones, and in `also`.
    Without `collect`, entries that name a user's own tests give no cases.
    """
    path = find_matrix(name)
    table = _read(path)
    with _located(f"{path}: "):
        if isinstance(version := table.get("version"), int):
            refuse_newer("version", version, 1)
        matrix = convert(table, MatrixFile)
        own = {key: model_from(each, f"models.{key}") for key, each in matrix.models.items()}
        if clash := own.keys() & shipped_models().keys():
            raise InputError(f"models.{min(clash)}: a shipped model has this name; choose another")
        usual = list(dict.fromkeys([*DEFAULT_FRAMEWORKS, *also]))
        total = sum(_count(number, entry, usual) for number, entry in enumerate(matrix.cases))
        if total > MAX_CASES:
            raise InputError(f"cases: expands to {total:,} cases; the limit is {MAX_CASES:,}")
        folder = path.resolve().parent
        cases_of = partial(_cases, own=own, folder=folder, collect=collect)
        by_tier = {tier: _expand(matrix.cases, tier, usual, cases_of) for tier in TIERS}
    return [case for tier in tiers for case in by_tier[tier]]


def frameworks_in(case_ids: Sequence[str]) -> list[Framework]:
    """An id names its framework."""
    return [name for name in FRAMEWORKS if any(f"-{name}-" in each for each in case_ids)]


def pick(cases: Sequence[Case], case_id: str) -> Case:
    by_id = {case.id: case for case in cases}
    if case_id not in by_id:
        raise InputError(f"no case {case_id!r}; {suggest(case_id, by_id)}")
    return by_id[case_id]


@cache
def shipped_models() -> dict[str, Model]:
    paths = sorted(MATRICES.glob("models/*.toml"))
    return {path.stem: model_from(_read(path), path.name) for path in paths}


def _read(path: Path) -> Any:
    text = read_text(path)
    with _located(f"{path}: "):
        try:
            return lowercased(tomllib.loads(text))
        except RecursionError:
            raise InputError("its arrays or tables are nested too deeply") from None
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"not valid TOML: {error}") from None


@contextmanager
def _located(prefix: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}{error}") from None


def _expand(
    entries: list[Keys],
    tier: Tier,
    usual: list[Framework],
    cases_of: Callable[[Keys, Tier], list[Case]],
) -> list[Case]:
    by_id: dict[str, Case] = {}
    entry_of: dict[str, int] = {}
    for number, entry in enumerate(entries):
        with _located(f"cases[{number}]: "):
            made = [(v, cases_of(v, tier)) for v in _combinations(entry, tier, usual)]
            for case in [
                c for values, own in made if values.get("tier", tier) == tier for c in own
            ]:
                case = told_apart(case, by_id)
                if case.id not in by_id:
                    by_id[case.id], entry_of[case.id] = case, number
                    continue
                earlier, first = entry_of[case.id], by_id[case.id]
                # A tier's cuts may rightly turn two different entries into the same case.
                cut = earlier != number and (tier in entry or tier in entries[earlier])
                if not (cut and first == case):
                    raise InputError(
                        f"duplicate id {case.id!r}, first given by cases[{earlier}]; "
                        "drop one, or set a different name"
                    )
    return list(by_id.values())


def _axes(entry: Keys, tier: Tier, usual: list[Framework]) -> dict[str, list[Any]]:
    overrides = entry.get(tier, {})
    if not isinstance(overrides, dict):
        raise InputError(f"{tier}: expected a table of overrides, such as {{ steps = 3 }}")
    values = {key: value for key, value in entry.items() if key not in TIERS} | overrides
    if not values.keys() & {"command", "tests"}:
        values.setdefault("framework", usual)
    if "expect" in values:
        values["expect"] = _expectation(values["expect"])
    fixed = NOT_AXES | {"steps"} if "command" in values else NOT_AXES
    axes = {
        key: value if isinstance(value, list) and key not in fixed else [value]
        for key, value in values.items()
    }
    if empty := [key for key, choices in axes.items() if not choices]:
        raise InputError(f"{empty[0]}: an empty list would leave no cases")
    return axes


def _count(number: int, entry: Keys, usual: list[Framework]) -> int:
    with _located(f"cases[{number}]: "):
        return max(math.prod(map(len, _axes(entry, tier, usual).values())) for tier in TIERS)


def _combinations(entry: Keys, tier: Tier, usual: list[Framework]) -> Iterator[Keys]:
    axes = _axes(entry, tier, usual)
    for values in itertools.product(*axes.values()):
        yield dict(zip(axes, values, strict=True))


def _expectation(value: object) -> object:
    """Spell out `expect = "cause"`. A cause alone must not excuse a crash or a hang."""
    if isinstance(value, str):
        words = {*get_args(Cause), *get_args(Outcome)} - {"none", "passed", "not-run", "lost"}
        if value not in words:
            raise InputError(f"expect: unknown value {value!r}; {suggest(value, words)}")
        value = {"outcome" if value in get_args(Outcome) else "cause": value}
    if not isinstance(value, dict):
        return value
    if not value:
        raise InputError("expect: name an outcome, a cause or an ending")
    if "ending" in value:
        if not (ending := spelled_out(typed := str(value["ending"]))):
            hint = suggest(typed, [*known_endings(), "exit 1"])
            raise InputError(f"expect.ending: no attempt ends in {typed!r}; {hint}")
        return {**value, "ending": ending}
    if "outcome" in value:
        return value
    known = [facts for cause, facts in causes().items() if cause == value.get("cause")]
    return {**value, "outcome": known[0].outcome if known else "error"}


def _cases(
    values: Keys, tier: Tier, *, own: dict[str, Model], folder: Path, collect: Collect | None
) -> list[Case]:
    if "tests" not in values:
        return [_case(values, own, folder, tier)]
    entry = convert(values, TestsSettings)
    return list(cases_of_tests(entry, folder, tier, collect)) if collect else []


def _case(values: Keys, own: dict[str, Model], folder: Path, tier: Tier) -> Case:
    if "command" in values:
        if isinstance(values["command"], str):
            raise InputError('command: expected a list such as ["python", "train.py"]')
        return command_case(convert(values, CommandSettings), folder, tier)
    if "law" in values:
        return law_case(convert(values, LawSettings), tier)
    if "model" not in values:
        keys = {*CommandSettings.__struct_encode_fields__, *ModelEntry.__struct_encode_fields__}
        if unknown := values.keys() - keys:
            raise InputError(f"unknown key {min(unknown)!r}; {suggest(min(unknown), keys)}")
        raise InputError("missing key `model`, `law` or `command`")
    settings = convert(values, ModelEntry)
    base = own.get(settings.model) or shipped_models().get(settings.model)
    if base is None:
        hint = suggest(settings.model, [*own, *shipped_models()])
        raise InputError(f"model: unknown model {settings.model!r}; {hint}")
    return model_case(settings, base, tier, shipped=settings.model not in own)
