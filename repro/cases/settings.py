"""The keys of a `[[cases]]` entry."""

from typing import Annotated, Literal

from msgspec import Meta

from repro.cases.case import Mask, Precision
from repro.cases.model import Activation, Cell, Count, Depth, Table
from repro.vocabulary import Framework, Signature

Seconds = Annotated[float, Meta(gt=0, le=1e8)]
Name = Annotated[str, Meta(min_length=1, max_length=100)]
Text = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
Variable = Annotated[str, Meta(pattern=r"\A[^=\x00]+\Z")]


class Settings(Table, frozen=True):
    """What every entry may set."""

    name: Name | None = None
    source: str = ""
    steps: Count | None = None
    env: dict[Variable, Text | int] = {}
    timeout: Seconds | None = None
    startup_timeout: Seconds = 300
    stall_timeout: Seconds | None = None
    check: bool = True
    expect: Signature | None = None


class CommandSettings(Settings, frozen=True, kw_only=True):
    command: Annotated[tuple[Text, ...], Meta(min_length=1)]
    progress: str | None = None


class ModelSettings(Settings, frozen=True, kw_only=True):
    model: str
    framework: Framework
    batch_size: Count | None = None
    units: Count | None = None
    seq_length: Count | None = None
    depth: Depth | None = None
    cell: Cell | None = None
    activation: Activation | None = None
    embedding_size: Count | None = None
    logits: bool | None = None
    cudnn: bool | None = None
    precision: Precision | None = None
    mask: Mask = "none"
    read_loss: bool = True
    memory_limit_gib: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    memory_fraction: Annotated[float, Meta(gt=0, le=1)] | None = None
    memory_growth: bool = False
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    validation_steps: Annotated[int, Meta(ge=0)] | None = None
    check_repeats: Annotated[int, Meta(ge=2, le=10_000)] = 2
    check_timeout: Seconds = 1800


class MatrixFile(Table, frozen=True):
    cases: Annotated[list[dict[str, object]], Meta(min_length=1)]
    models: dict[str, dict[str, object]] = {}
    title: str = ""
    version: Literal[1] = 1


# Ids do not show these, so a list of them could only give duplicates.
NOT_AXES = frozenset(Settings.__struct_fields__) - {"steps", "env"} | {
    "command",
    "progress",
    "validation_steps",
    "check_repeats",
    "check_timeout",
}
