"""The kinds of job. Each says how it starts, how it shows progress and when it is complete."""

from repro.cases.case import Case, Training
from repro.kinds.command import CommandKind
from repro.kinds.kind import Kind
from repro.kinds.training import TrainingKind
from repro.kinds.watched import WatchedKind


def kind_of(case: Case) -> Kind:
    if isinstance(case.job, Training):
        return TrainingKind(case, case.job)
    return (WatchedKind if case.job.watch else CommandKind)(case, case.job)
