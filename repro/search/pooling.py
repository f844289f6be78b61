"""What a case's triage and its shrink have shown together, for its bug report."""

import contextlib
from collections import defaultdict
from operator import ge
from pathlib import Path

from repro.analysis.evidence import Evidence
from repro.analysis.latest import pooled
from repro.analysis.rates import Exposure, exposure
from repro.analysis.worth import on_stacks
from repro.cases.case import Case
from repro.common.errors import InputError
from repro.common.wording import counted
from repro.records.journal import Attempt
from repro.search.selection import SHRUNK_IN, Selected
from repro.search.sizes import Size, resized, size_of
from repro.store.finding import load_runs


def pooled_exposure(selected: Selected) -> Exposure:
    """On its stack: in all its runs, and in its searches at its own size or a larger one."""
    first, job = selected.source or selected, selected.case.training
    shown = Exposure()
    if first.run and first.failure and not first.origin and bool(job) == bool(first.case.training):
        shown = pooled(first.run, Evidence(first.run.folders))[first.failure.key]
    elif not job:
        return exposure(selected.attempts)
    if not job:
        return shown + exposure(a for a, case in _searched(selected) if case.id == selected.case.id)
    least = size_of(job)._replace(steps=0)
    sized = _by_size(selected, selected.case).items()
    made = [a for size, own in sized if all(map(ge, size, least)) for a in own]
    return shown + exposure(made) if made or shown.attempts else exposure(selected.attempts)


def edges(selected: Selected) -> list[str]:
    """For each size, the largest value that passed beside the smallest case that failed."""
    sized, lines = {}, []
    with contextlib.suppress(InputError):
        sized = _by_size(selected, selected.model_case())
    chased = selected.chased
    failing = [size for size, own in sized.items() if chased and any(a.shows(chased) for a in own)]
    least = min(failing, default=None)
    for axis in Size._fields[:-1] if least else ():
        fails = getattr(least, axis)
        passing = {
            getattr(size, axis): len(own)
            for size, own in sized.items()
            if size._replace(**{axis: fails}) == least and getattr(size, axis) < fails
            if not any(attempt.failed for attempt in own)
        }
        if passing:
            times = counted(passing[max(passing)], "attempt")
            lines.append(f"{axis} {max(passing):,} passes ({times}) and {fails:,} fails")
    return lines


def _searched(selected: Selected) -> list[tuple[Attempt, Case]]:
    """Without the lost attempts, which may have been a search's own death."""
    folders = [selected.folder, selected.shrink]
    if selected.folder and not selected.shrink and (selected.folder / SHRUNK_IN).exists():
        folders.append(Path((selected.folder / SHRUNK_IN).read_text("utf-8")))
    stacks = [attempt.stack for attempt in selected.attempts]
    return [
        (attempt, run.cases[attempt.case])
        for folder in filter(None, folders)
        for run in load_runs(folder / "runs")
        for attempt in run.attempts
        if attempt.outcome != "lost"
        if on_stacks([attempt], stacks)
        or (selected.is_watched and run.cases[attempt.case].training and attempt.ran)
    ]


def _by_size(selected: Selected, model: Case) -> dict[Size, list[Attempt]]:
    """The attempts in which nothing but the model's sizes was changed."""
    found = defaultdict(list)
    for attempt, case in _searched(selected) if model.training else ():
        with contextlib.suppress(InputError):
            if case.training and not case.name.endswith(("-spawn", "-other-card")):
                assert model.training
                smallest = Size(*map(min, size_of(model.training), size_of(case.training)))
                if (
                    resized(model, smallest).seeded(1).work
                    == resized(case, smallest).seeded(1).work
                ):
                    found[size_of(case.training)].append(attempt)
    return found
