"""The sizes of a model case, which a shrink cuts down."""

from typing import NamedTuple

from repro.cases.axes import AXES
from repro.cases.case import Case
from repro.cases.vary import vary
from repro.worker.job import Job


class Size(NamedTuple):
    """In the order of shrinking. Steps come last: a fault that strikes at random needs them."""

    depth: int
    seq_length: int
    batch_size: int
    units: int
    steps: int


def size_of(job: Job) -> Size:
    return Size(*(AXES[key].read(job) for key in Size._fields))


def resized(case: Case, size: Size) -> Case:
    """`size.units` is a cap: a layer that has fewer keeps them."""
    assert case.training
    if size.depth != case.training.model.depth:
        case = vary(case, depth=size.depth)
    assert case.training
    units = [min(layer.units, size.units) for layer in case.training.model.recurrent]
    sizes = {"seq_length": size.seq_length, "batch_size": size.batch_size, "steps": size.steps}
    return vary(case, units=units, **sizes)
