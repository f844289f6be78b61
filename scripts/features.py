"""Add to matrices/features.toml the cases that it needs for every pair of options to meet.

Cases that are there already stay as they are, so their ids and their history hold.
allpairspy was tried for this: under these constraints it leaves pairs uncovered.
"""

import contextlib
import itertools
import json
import random
from collections.abc import Iterator
from typing import Any

import msgspec

from repro.cases.case import Case
from repro.cases.matrix import find_matrix, load_matrix
from repro.cases.resolve import ModelEntry, model_case
from repro.common.errors import InputError
from repro.outcomes.vocabulary import FRAMEWORKS
from repro.worker.frameworks import TRAITS
from repro.worker.job import Model

Row = dict[str, Any]
Pair = tuple[object, ...]

# Of the model, each with its part of the model's name. The first value has none.
OF_MODEL: dict[str, dict[Any, str]] = {
    "cell": {"lstm": "lstm", "gru": "gru", "rnn": "rnn"},
    "depth": {1: "", 2: "two", "fused": "fused"},
    "bidirectional": {False: "", True: "bi"},
    "state": {None: "", "initial_state": "initial", "stateful": "stateful"},
    "dropout": {False: "", True: "drop"},
    "recurrent_dropout": {False: "", True: "rdrop"},
    "dropout_layer": {False: "", True: "ldrop"},
    "projection": {False: "", True: "proj"},
    "bias": {True: "", False: "nobias"},
    "tokens": {False: "", True: "tokens"},
    "loss_at_every_step": {False: "", True: "seq"},
}
# Axes of the case. The first value is the default, and is not written.
OF_CASE: dict[str, list[Any]] = {
    "mask": ["none", "right", "left", "empty-row"],
    "precision": [None, "float16", "bfloat16"],
    "autocast": [None, False, True],
    "inference": [False, True],
    "cudnn": [True, False],
    "feed": ["dataset", "arrays"],
}
OPTIONS = {key: list(values) for key, values in (OF_MODEL | OF_CASE).items()}
_CANDIDATES = 4000


def pairs(row: Row) -> set[Pair]:
    """Those that this row tests well. The code with cuDNN and without it is not the same, so
    each pair must meet in both. Inference has no backward pass, and covers only its own pairs."""
    every = itertools.combinations(sorted(row.items()), 2)
    if row["inference"]:
        return {pair for pair in every if ("inference", True) in pair}
    return {(row["cudnn"], *pair) for pair in every}


def row_of(case: Case) -> Row:
    job = case.training
    assert job
    model, layer = job.model, job.model.recurrent[0]
    return {key: getattr(job, key) for key in OF_CASE} | {
        "precision": job.precision if job.precision.endswith("16") else None,
        "cell": layer.type,
        "depth": "fused" if layer.num_layers > 1 else model.depth,
        "state": next((key for key in OPTIONS["state"][1:] if getattr(layer, key)), None),
        "dropout_layer": any(each.type == "dropout" for each in model.layers),
        "tokens": not model.features,
        "loss_at_every_step": model.loss_at_every_step,
        **{
            key: bool(getattr(layer, key))
            for key in ("bidirectional", "dropout", "recurrent_dropout", "projection", "bias")
        },
    }


def possible_rows(framework: str) -> list[Row]:
    """A seeded sample of those that the framework can run, half of them through cuDNN."""
    chance = random.Random(0)
    found: list[Row] = []
    while len(found) < _CANDIDATES:
        row = {key: values[0] for key, values in OPTIONS.items()} | {"cudnn": len(found) % 2 == 0}
        for key in chance.sample([key for key in OPTIONS if key != "cudnn"], len(OPTIONS) - 1):
            changed = row | {key: chance.choice(OPTIONS[key])}
            row = changed if _runs(changed, framework) else row
        found.append(row)
    return found


def missing_pairs(framework: str, possible: list[Row]) -> set[Pair]:
    cases = [case for case in load_matrix("features", ["gpu"]) if case.framework == framework]
    # A case that is refused at its first step tests nothing else.
    met = [pairs(row_of(case)) for case in cases if not case.expect]
    return set().union(*map(pairs, possible)).difference(*met)


def _runs(row: Row, framework: str) -> bool:
    if row["cudnn"] and row["mask"] in ("left", "empty-row"):
        return False  # cuDNN refuses these, in cases that are written by hand
    if row["state"] == "initial_state" and row["mask"] != "none" and TRAITS[framework].uses_keras:
        return False  # these are written by hand too, since their failure would hide any other
    if row["autocast"] is not None and not row["precision"]:
        return False
    with contextlib.suppress(msgspec.ValidationError, InputError):
        entry = msgspec.convert(_entry(row, framework) | {"cudnn": row["cudnn"]}, ModelEntry)
        model = msgspec.convert(_model(row), Model)
        return not model_case(entry, model, "gpu", shipped=False).unsupported
    return False


def _entry(row: Row, framework: str) -> Row:
    name = "-".join(filter(None, (names[row[key]] for key, names in OF_MODEL.items())))
    axes = {key: row[key] for key, values in OF_CASE.items() if row[key] != values[0]}
    return {"model": name, "framework": framework, **axes, "feed": row["feed"]}


def _model(row: Row) -> Row:
    settings = {
        "bidirectional": row["bidirectional"],
        "num_layers": 2 * (row["depth"] == "fused"),
        "dropout": 0.3 * row["dropout"],
        "recurrent_dropout": 0.5 * row["recurrent_dropout"],
        "projection": 6 * row["projection"],
        row["state"]: bool(row["state"]),
    }
    layer = {"type": row["cell"], "units": 16} | {k: v for k, v in settings.items() if v}
    block = [layer | ({} if row["bias"] else {"bias": False})]
    block += [{"type": "dropout", "rate": 0.25}] * row["dropout_layer"]
    embedding = [{"type": "embedding", "vocabulary": 20, "size": 5}] * row["tokens"]
    return {
        "layers": [*embedding, *block * (1 + (row["depth"] == 2)), {"type": "dense", "units": 3}],
        **({} if row["tokens"] else {"features": 5}),
        **({"loss_at_every_step": True} if row["loss_at_every_step"] else {}),
        **{"seq_length": 10, "batch_size": 4, "steps": 3, "validation_steps": 1},
    }


def _new_rows(framework: str) -> Iterator[Row]:
    possible = possible_rows(framework)
    missing, own = missing_pairs(framework, possible), [pairs(row) for row in possible]
    while missing:
        best = max(range(len(possible)), key=lambda number: len(own[number] & missing))
        missing -= own[best]
        yield possible[best]


def _toml(value: object) -> str:
    """tomli-w would write `cases` as one array, to which nothing can be appended."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[\n" + "".join(f"  {_toml(item)},\n" for item in value) + "]"
    return json.dumps(value)


def main() -> None:
    path = find_matrix("features")
    for framework in FRAMEWORKS:
        for row in list(_new_rows(framework)):
            entry, text = _entry(row, framework), path.read_text()
            for head, table in [(f"[models.{entry['model']}]", _model(row)), ("[[cases]]", entry)]:
                if head == "[[cases]]" or head not in text:
                    text += f"\n{head}\n" + "".join(f"{k} = {_toml(v)}\n" for k, v in table.items())
            path.write_text(text)
            print("added", framework, entry["model"])


if __name__ == "__main__":
    main()
