"""Models and cases back in the form that a matrix file has."""

from typing import Any

import msgspec

from repro.cases.case import Case, Training
from repro.cases.model import Model


def as_table(struct: msgspec.Struct) -> dict[str, Any]:
    """Without the keys that are at their defaults."""
    tag = struct.__struct_config__.tag
    table: dict[str, Any] = {"type": tag} if tag else {}
    for field in msgspec.structs.fields(struct):
        if (value := getattr(struct, field.name)) != field.default:
            table[field.name] = value
    if isinstance(struct, Model):
        table["layers"] = [as_table(layer) for layer in struct.layers]
    return table


def as_matrix(case: Case) -> dict[str, Any]:
    job = case.job
    assert isinstance(job, Training)
    entry = {key: value for key, value in as_table(job).items() if key != "type"}
    entry |= {"model": "smallest", "precision": job.precision}
    entry |= {"timeout": case.limits.total, "stall_timeout": case.limits.stall}
    entry |= {"env": case.env} if case.env else {}
    return {"models": {"smallest": as_table(job.model)}, "cases": [entry]}
