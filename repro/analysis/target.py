"""The gate's question, as the user states it."""

import tomllib
from pathlib import Path
from typing import Annotated

import msgspec

from repro.analysis.rates import MAX_BOUND
from repro.cases.validation import convert
from repro.common.errors import InputError, read_text, refuse_newer
from repro.common.wording import parse_duration
from repro.diagnosis.known_faults import accepted
from repro.outcomes.vocabulary import Framework, Tier

USUAL_MAX_AGE = "36h"


class Target(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is left empty is all that the runs have shown."""

    version: int = 1
    title: str = ""
    machines: list[str] = []  # by host name, or by the name of the folder that has their runs
    matrices: list[str] = []
    tier: Tier | None = None
    frameworks: list[Framework] = []
    left_out: list[str] = []  # cases, by id
    bound: Annotated[int, msgspec.Meta(ge=1, le=MAX_BOUND)] | None = None
    max_age: str = USUAL_MAX_AGE
    accept: list[str] = []
    versions: dict[str, str] = {}  # of a stack's parts, and of its variables


def read_target(path: Path) -> Target:
    text = read_text(path)
    try:
        table = {key.lower(): value for key, value in tomllib.loads(text).items()}
        if isinstance(version := table.get("version"), int):
            refuse_newer("version", version, 1)
        for key in table.keys() & {"machines", "matrices", "frameworks", "left_out", "accept"}:
            table[key] = table[key] if isinstance(table[key], list) else [table[key]]
        table |= {"tier": str(table["tier"]).lower()} if "tier" in table else {}
        table["frameworks"] = [str(each).lower() for each in table.get("frameworks", [])]
        target = convert(table, Target)
        parse_duration(target.max_age)
        return msgspec.structs.replace(target, accept=accepted(target.accept))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
