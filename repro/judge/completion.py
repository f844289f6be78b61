"""What an attempt amounts to, given that its process exited 0."""

from dataclasses import dataclass

from repro.cases.case import Case
from repro.judge.samples import find_leak
from repro.outcomes.vocabulary import Cause, Outcome, Phase
from repro.records.observed import Told


@dataclass(frozen=True)
class Ruling:
    """An outcome, and why."""

    outcome: Outcome
    reason: str | None = None
    phase: Phase | None = None  # where that is not the phase in which the process ended
    cut_short: bool = False
    causes: frozenset[Cause] | None = None  # those that it can be, where that is known

    @property
    def failed(self) -> bool:
        return self.outcome not in ("passed", "not-run")


def completion(case: Case, told: Told, may_stop_early: bool) -> Ruling:
    watched, job = told.watched, case.training
    if watched and watched.bad_value:
        return Ruling("error")
    if watched and watched.cell_error:
        return Ruling("error", f"{watched.cell} raised an error of the GPU")
    if told.stopped:
        return Ruling(told.stopped.outcome, told.stopped.reason, told.stopped.phase)
    if case.tier == "gpu" and told.calls and all(call.device == "cpu" for call in told.calls):
        return Ruling("fallback", "every recurrent call ran on the CPU, not the GPU")
    short = told.steps < (case.steps or 0) and f"at step {told.steps:,} of {case.steps:,}"
    if not job:
        return Ruling("incomplete", f"it exited {short}") if short else Ruling("passed")
    if not told.finished or not told.steps or (short and not may_stop_early):
        return Ruling("incomplete", f"it exited {short or 'before it said that it had finished'}")
    if not told.proof:
        return Ruling("fallback", "the worker gave no proof of where it ran")
    if doubt := told.proof.doubt(job):
        return Ruling("fallback", doubt)
    if not job.law and (leak := find_leak(told.samples, len(job.model.lengths))):
        return Ruling("leaked", leak, "training")
    if short:
        return Ruling("passed", f"the time budget ended it {short}", cut_short=True)
    return Ruling("passed")
