"""The keys of a `[[cases]]` entry, and the case that one value for each gives."""

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal, cast

import regex
from msgspec import Meta, Struct, defstruct, field
from msgspec.structs import asdict, replace

from repro.cases.axes import AXES, Count
from repro.cases.case import Case, Command, Limits
from repro.cases.vary import USUAL_PRECISION, case_id, no_cudnn_path, unsupported, vary
from repro.common.errors import InputError
from repro.common.versions import parse_pins
from repro.outcomes.vocabulary import Framework, Signature, Tier
from repro.worker.job import Job, Layer, Model
from repro.worker.protocol import Law

Seconds = Annotated[float, Meta(gt=0, le=1e8)]
Name = Annotated[str, Meta(min_length=1, max_length=100)]
Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
Variable = Annotated[str, Meta(pattern=r"\A[^=\x00]+\Z")]
DEFAULT_STALL = 180.0
_USUAL_DRAWS = 50


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A TOML table in which an unknown key is an error."""


class Settings(Table, frozen=True):
    """What every entry may set."""

    name: Name | None = None
    source: str = ""
    steps: Count | None = None
    env: dict[Variable, Text | int] = {}
    pins: Text = field(default="", name="with")
    timeout: Seconds | None = None
    startup_timeout: Seconds = 300
    stall_timeout: Seconds | None = None
    check: bool = True
    tier: Tier | None = None  # the only one that it runs on
    expect: Signature | None = None


class ProgramSettings(Settings, frozen=True):
    gpus: Literal["one", "all"] = "one"


class CommandSettings(ProgramSettings, frozen=True, kw_only=True):
    command: Annotated[tuple[Text, ...], Meta(min_length=1)]
    progress: str | None = None
    watch: bool = False
    against: Text | None = None


class TestsSettings(ProgramSettings, frozen=True, kw_only=True):
    tests: Text
    python: Text | None = None


class ModelSettings(Settings, frozen=True, kw_only=True):
    """What a model's entry may set besides its axes."""

    model: str
    validation_steps: Annotated[int, Meta(ge=0)] | None = None
    check_repeats: Annotated[int, Meta(ge=2, le=10_000)] = 2
    check_timeout: Seconds = 1800


class LawSettings(Settings, frozen=True, kw_only=True):
    law: Law
    framework: Framework
    seed: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    options: Annotated[str, Meta(pattern=r"\A\s*(\w+=\S+\s*)*\Z")] | None = None


ModelEntry = cast(
    type[ModelSettings],
    defstruct(
        "ModelEntry",
        [(key, axis.type | None, None) for key, axis in AXES.items()],
        bases=(ModelSettings,),
        kw_only=True,
    ),
)


class MatrixFile(Table, frozen=True):
    cases: Annotated[list[dict[str, object]], Meta(min_length=1)]
    models: dict[str, dict[str, object]] = {}
    title: str = ""
    version: Literal[1] = 1


# Ids do not show these, so a list of them could only give duplicates.
NOT_AXES = frozenset(
    [*CommandSettings.__struct_fields__, *ModelSettings.__struct_fields__, "python", "options"]
) - {
    "model",
    "steps",
    "env",
    "pins",
}


# From the entry and its folder: the command that runs their pytest, and their tests' ids.
Collect = Callable[[TestsSettings, Path], tuple[tuple[str, ...], Sequence[str]]]


def plain_case(settings: ModelSettings, model: Model, framework: Framework, tier: Tier) -> Case:
    """The model as it is, with every axis at its default."""
    if settings.validation_steps is not None:
        model = dataclasses.replace(model, validation_steps=settings.validation_steps)
    job = Job(
        tier=tier,
        framework=framework,
        model=model,
        precision=USUAL_PRECISION[tier],
        check=settings.check,
        check_repeats=settings.check_repeats,
    )
    limits = Limits(
        total=settings.timeout or _usual_timeout(settings.steps or model.steps),
        startup=settings.startup_timeout,
        stall=settings.stall_timeout or DEFAULT_STALL,
        check=settings.check_timeout,
    )
    job = dataclasses.replace(job, cudnn=no_cudnn_path(job) is None)
    return _case(settings.name or settings.model, tier, job, limits, settings)


def model_case(entry: ModelSettings, base: Model, tier: Tier, *, shipped: bool) -> Case:
    """`entry` is a ModelEntry, and so has the axes too."""
    axes = {key: value for key in AXES if (value := getattr(entry, key)) is not None}
    case = vary(plain_case(entry, base, axes["framework"], tier), **axes)
    job = case.training
    assert job
    as_reported = all(
        getattr(job.model, key) == getattr(base, key)
        for key in ("layers", "batch_size", "seq_length")
    )
    reported = shipped and as_reported and not job.limits_memory and not case.unsupported
    return replace(case, expect=entry.expect, reported=reported)


def law_case(entry: LawSettings, tier: Tier) -> Case:
    steps = (entry.steps or _USUAL_DRAWS) if entry.options is None else 1
    model = Model((Layer("lstm", 8),), seq_length=5, features=4, batch_size=3, steps=steps)
    job = Job(entry.framework, model, tier, law=entry.law, options=entry.options)
    job = dataclasses.replace(job, seed=entry.seed or 0)
    limits = Limits(
        total=entry.timeout or _usual_timeout(steps),
        startup=entry.startup_timeout,
        stall=entry.stall_timeout or DEFAULT_STALL,
        check=0,
    )
    case = _case(entry.name or entry.law, tier, job, limits, entry)
    case = replace(case, given=() if entry.seed is None else ("seed",))
    return replace(case, id=case_id(case), unsupported=unsupported(job))


def command_case(settings: CommandSettings, folder: Path, tier: Tier) -> Case:
    if settings.name is None:
        raise InputError("missing key `name`, which a command needs")
    if settings.progress is not None:
        _check_progress(settings.progress)
    elif settings.steps and not (settings.watch or settings.against):
        raise InputError("steps: cannot be counted without a progress pattern, or watch = true")
    # Without a pattern any output is progress, but a quiet program is fine unless a limit is set.
    stall = settings.stall_timeout or (DEFAULT_STALL if settings.progress else None)
    job = Command(
        arguments=settings.command,
        folder=str(folder),
        progress=settings.progress,
        steps=settings.steps,
        watch=(watch := settings.watch or bool(settings.against)),
        check=watch and settings.check,
        against=settings.against
        and os.path.normpath(folder / os.path.expanduser(settings.against)),
        gpus=settings.gpus,
    )
    limits = Limits(
        total=settings.timeout or _usual_timeout(settings.steps or 0),
        startup=settings.startup_timeout if stall else None,
        stall=stall,
        check=0,
    )
    return _case(settings.name, tier, job, limits, settings)


def _usual_timeout(steps: int) -> float:
    return 3600 + 2 * steps


def _case(name: str, tier: Tier, job: Job | Command, limits: Limits, settings: Settings) -> Case:
    if not name.isprintable():
        raise InputError(f"name: {name!r} holds a control character")
    if "CUDA_VISIBLE_DEVICES" in settings.env:
        raise InputError("env: the lease sets CUDA_VISIBLE_DEVICES; set it for the run instead")
    env = {key: str(value) for key, value in settings.env.items()}
    case = Case(id="", name=name, tier=tier, job=job, limits=limits, env=env)
    case = replace(
        case, pins=parse_pins(filter(None, [settings.pins.strip()])), expect=settings.expect
    )
    return replace(case, id=case_id(case))


def _check_progress(pattern: str) -> None:
    try:
        groups = regex.compile(pattern).groups
    except regex.error as error:
        raise InputError(f"progress: not a regular expression: {error}") from None
    if not groups:
        raise InputError(r"progress: needs a group around the step number, as in 'step (\d+)'")


def cases_of_tests(
    entry: TestsSettings, folder: Path, tier: Tier, collect: Collect
) -> Iterator[Case]:
    pytest, tests = collect(entry, folder)
    shared = {key: value for key, value in asdict(entry).items() if key not in ("tests", "python")}
    shared |= {"name": "test", "check": False}  # ids may be longer than a typed name may
    for test in tests:
        settings = CommandSettings(**shared, command=(*pytest, test), watch=True)
        case = command_case(settings, folder, tier)
        case = replace(case, name="-".join(filter(None, [entry.name, test])))
        yield replace(case, id=case_id(case))
