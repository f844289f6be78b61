"""Write cases as a matrix that loads as the same work, with the same limits."""

from collections.abc import Callable, Sequence
from typing import Any

import tomli_w
from msgspec.structs import asdict

from repro.cases.axes import AXES
from repro.cases.case import Case
from repro.cases.resolve import ModelSettings, plain_case
from repro.cases.variables import hidden
from repro.worker.job import Model, changed

Table = dict[str, Any]


def matrix_text(
    cases: Sequence[Case], title: str = "", cpu: Callable[[Model], Table] | None = None
) -> str:
    """Model cases only. Each model takes its case's name. `cpu` gives that tier's overrides."""
    models, entries = {}, []
    for case in cases:
        assert case.training
        models[case.name] = changed(case.training.model)
        entries.append(_entry(case) | ({"cpu": cpu(case.training.model)} if cpu else {}))
    head = {"title": title} if title else {}
    return tomli_w.dumps(head | {"models": models, "cases": entries})


def _entry(case: Case) -> Table:
    job = case.training
    assert job
    plain = plain_case(ModelSettings(model=case.name), job.model, job.framework, case.tier)
    entry: Table = {"model": case.name, "framework": job.framework}
    ours, usual = _keys(case), _keys(plain)
    return entry | {key: ours[key] for key in ours if ours[key] != usual[key] or key in case.given}


def _keys(case: Case) -> Table:
    """All that an entry can say beside its model."""
    job, limits = case.training, case.limits
    assert job
    return {key: axis.read(job) for key, axis in AXES.items() if not axis.of_model} | {
        "check": job.check,
        "check_repeats": job.check_repeats,
        "timeout": limits.total,
        "startup_timeout": limits.startup,
        "stall_timeout": limits.stall,
        "check_timeout": limits.check,
        "env": hidden(case.env),
        "with": " ".join(case.pins),
        "expect": case.expect and {k: v for k, v in asdict(case.expect).items() if v},
    }
