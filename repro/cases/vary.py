"""A case with some of its axes changed: its id, and whether it can still run."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from repro.cases.axes import AXES
from repro.cases.case import Case, digest
from repro.cases.variables import hidden
from repro.common.errors import InputError
from repro.outcomes.vocabulary import Tier
from repro.worker.frameworks import TRAITS
from repro.worker.job import Job, Precision, changed

# Both frameworks let cuDNN use TF32 unless told otherwise.
USUAL_PRECISION: dict[Tier, Precision] = {"gpu": "tf32", "cpu": "float32"}


def unsupported(job: Job) -> str | None:
    """Why it cannot run, or None."""
    if job.cudnn and (reason := no_cudnn_path(job)):
        return reason
    if job.tier == "cpu" and (job.limits_memory or job.memory_growth or job.precision == "tf32"):
        return "GPU memory settings and TF32 do not exist on a CPU"
    if job.autocast and not job.is_half:
        return "autocast needs the precision float16 or bfloat16"
    return _first(TRAITS[job.framework].lacks, job)


def no_cudnn_path(job: Job) -> str | None:
    """Why the framework would run this model without cuDNN, or None."""
    return _first(TRAITS[job.framework].lacks_in_cudnn, job)


def _first(reasons: dict[str, str], job: Job) -> str | None:
    """A feature is a field that is not at its default, `field=value`, or one of a few pairs."""
    layers = job.model.recurrent
    given = [pair for each in [job, *layers] for pair in changed(each, deep=False).items()]
    used = {key for key, _ in given} | {f"{k}={v}" for k, v in given if isinstance(v, str)}
    pairs = {
        "relu with gates": any(x.activation == "relu" and x.type != "rnn" for x in layers),
        "arrays of changing length": job.feed == "arrays" and len(job.model.lengths) > 1,
        "memory growth with a limit": job.memory_growth and job.limits_memory,
    }
    return next((why for key, why in reasons.items() if key in used or pairs.get(key)), None)


def vary(case: Case, **changes: Any) -> Case:
    """Change keys of AXES, or any case's `name`, `tier`, `env` or `pins`.

    The result expects no failure and is no reported shape. It may be `unsupported`.
    """
    own = {key: changes.pop(key) for key in ("name", "tier", "env", "pins") if key in changes}
    varied = replace(case, **own, expect=None, reported=False)
    if case.training:
        job, given = _varied(case.training, case, varied.tier, changes)
        varied = replace(varied, job=job, given=given, unsupported=unsupported(job))
    elif changes:
        raise InputError(f"{case.id} is a command, which has no {min(changes)}")
    return replace(varied, id=case_id(varied))


def _varied(
    before: Job, case: Case, tier: Tier, changes: dict[str, Any]
) -> tuple[Job, tuple[str, ...]]:
    job, given = dataclasses.replace(before, tier=tier), set(case.given)
    for key in sorted(changes, key=list(AXES).index):
        axis, unchanged = AXES[key], job
        try:
            job = axis.write(job, changes[key])
        except ValueError as error:  # from the model's own rules
            raise InputError(f"{key}: {error}") from None
        is_shown = axis.shown == "given" or (axis.shown == "changed" and job != unchanged)
        if is_shown or key == "seed":  # even 0 keeps it from drawing its own
            given.add(key)
    # What was at its default follows the default.
    if "cudnn" not in given and before.cudnn == (no_cudnn_path(before) is None):
        job = dataclasses.replace(job, cudnn=no_cudnn_path(job) is None)
    if "precision" not in given and before.precision == USUAL_PRECISION[case.tier]:
        job = dataclasses.replace(job, precision=USUAL_PRECISION[tier])
    if job.memory_limit_gib and job.memory_fraction:
        raise InputError("memory_limit_gib: give this or memory_fraction, not both")
    return job, tuple(key for key in AXES if key in given)


def case_id(case: Case) -> str:
    """The name, the shape, the other axes where they are set, the pins, the variables, the tier."""
    shown = [axis for axis in AXES.values() if axis.shown == "always" or axis.key in case.given]
    shown = [axis for axis in shown if not case.law or axis.key in ("framework", *case.given)]
    parts = [axis.part_of_id(case.training) for axis in shown] if case.training else []
    parts += [pin.replace("==", ".") for pin in case.pins]
    return "-".join([case.name, *filter(None, parts), id_ending(hidden(case.env), case.tier)])


def told_apart(case: Case, taken: Mapping[str, Case]) -> Case:
    """Ids show no secret, so cases that differ only in one are numbered."""
    stem, number = case.id.removesuffix(f"-{case.tier}"), 1
    while (other := taken.get(case.id)) and other.env != case.env:
        number += 1
        case = replace(case, id=f"{stem}-{number}-{case.tier}")
    return case


def id_ending(env: dict[str, str], tier: Tier) -> str:
    if len(env) <= 2 and all(re.fullmatch(r"\w{0,8}", value) for value in env.values()):
        return "-".join([*(f"{key}.{value}" for key, value in sorted(env.items())), tier])
    return f"env{digest(env)[:6]}-{tier}"
