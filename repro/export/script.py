"""Write a case as a script that does the worker's computation, and needs nothing of ours."""

from collections.abc import Callable
from typing import Any

import msgspec

from repro.cases.case import Case, Training
from repro.cases.model import Dense, Recurrent
from repro.errors import InputError
from repro.results.rendering import render
from repro.worker.data import is_padded, pool_size
from repro.worker.job import layers_with_inputs


def script(case: Case, clean: Callable[[str], str] = str) -> str:
    """`clean` removes user and host names from the case's id and variables."""
    job = case.job
    if not isinstance(job, Training):
        raise InputError(f"{case.id} is a command, which is a script already")
    if case.unsupported:
        raise InputError(f"{case.id} cannot run: {case.unsupported}")
    model, last = job.model, job.model.layers[-1]
    assert isinstance(last, Dense)
    described: dict[str, Any] = msgspec.to_builtins(job)
    return render(
        f"{job.framework}.py.jinja",
        "repro.export",
        name=clean(case.id),
        env={key: clean(value) for key, value in case.env.items()},
        restarts=any(key.startswith(("LD_", "PYTHON", "MALLOC_")) for key in case.env),
        job=job,
        model=model,
        gpu=case.tier == "gpu",
        layers=layers_with_inputs(described["model"]),
        last_recurrent=max(i for i, each in enumerate(model.layers) if isinstance(each, Recurrent)),
        outputs=last.units,
        logits=last.activation == "linear",
        masked=job.mask != "none",
        padded=is_padded(described),
        pool=pool_size(described["model"]),
    )
