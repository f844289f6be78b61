"""The one function that gives an attempt its outcome. A pass must be earned: it comes last."""

from collections.abc import Collection

from msgspec.structs import replace

from repro.cases.case import Case
from repro.causes import causes
from repro.diagnosis.diagnose import diagnose
from repro.diagnosis.endings import is_crash, name_ending
from repro.diagnosis.logtext import tail
from repro.judge import samples
from repro.judge.observed import CutOff, Exited, Lost, Observed, TimedOut
from repro.kinds import kind_of
from repro.kinds.kind import Ruling
from repro.records import Attempt, Excuse, GpuReadings
from repro.vocabulary import Cause, Signature
from repro.wording import duration

_TIMEOUTS = {
    "startup": ("start-up timeout", "no first step within"),
    "stall": ("stall timeout", "no progress for"),
    "total": ("timeout", "still running after"),
    "check": ("check timeout", "the check was still running after"),
}


def judge(
    started: Attempt, case: Case, observed: Observed, baseline: Collection[Signature] = ()
) -> Attempt:
    """Complete an attempt's start record. `baseline` holds the case's known failures."""
    told, ruling = observed.told, _ruling(case, observed)
    attempt = replace(
        started,
        outcome=ruling.outcome,
        reason=ruling.reason,
        cut_short=ruling.cut_short,
        ending=_ending(observed),
        phase=ruling.phase or told.phase,
        steps=told.steps,
        seconds=observed.seconds,
        gpu=observed.gpu,
        proof=told.proof,
        first_loss=told.first_loss,
        last_loss=told.last_loss,
        errors=told.errors,
        step_seconds=samples.step_seconds(told.samples),
        memory_bytes=samples.peak_memory(told.samples),
        samples=samples.thinned(told.samples),
    )
    if attempt.failed:
        attempt = _diagnosed(attempt, observed)
    return replace(attempt, excuse=_excuse(attempt, case, observed, baseline))


def _ruling(case: Case, observed: Observed) -> Ruling:
    """The process's own failure; else what the card or the system holds against it; else none."""
    own = _own_ruling(case, observed)
    failed = own.outcome not in ("passed", "not-run")
    if not failed and (trouble := _gpu_trouble(observed.gpu)):
        own, failed = Ruling("error", trouble), True
    if observed.survived:
        reason = "; ".join(filter(None, [own.reason, "a process survived SIGKILL"]))
        return Ruling(own.outcome if failed else "hung", reason, own.phase)
    return own


def _own_ruling(case: Case, observed: Observed) -> Ruling:
    stopped = observed.told.stopped
    match observed.end:
        case Lost(reason):
            return Ruling("lost", reason)
        case CutOff(reason):
            return Ruling("not-run", reason)
        case TimedOut(limit, seconds):
            return Ruling("hung", f"{_TIMEOUTS[limit][1]} {duration(seconds)}, so it was killed")
        case Exited(0):
            return kind_of(case).completion(observed.told, observed.may_stop_early)
        case Exited(code):
            earlier = f"before that, {stopped.reason}" if stopped else None
            return Ruling("crashed" if is_crash(code) else "error", earlier)


def _gpu_trouble(gpu: GpuReadings | None) -> str | None:
    if gpu and gpu.xids:
        return f"the driver reported Xid {', '.join(map(str, gpu.xids))} on its GPU"
    if gpu and gpu.lost:
        return f"NVML says: {gpu.lost}"
    if gpu and gpu.ecc_uncorrected:
        return "its GPU had an uncorrectable ECC error"
    return None


def _ending(observed: Observed) -> str | None:
    match observed.end:
        case Exited(code):
            return name_ending(code)
        case TimedOut(limit, _, stopped_by):
            return _TIMEOUTS[limit][0] + (
                f" after {name_ending(-stopped_by)}" if stopped_by else ""
            )
    return None


def _diagnosed(attempt: Attempt, observed: Observed) -> Attempt:
    gpu = observed.gpu or GpuReadings()
    at_least: Cause = "unknown"
    if gpu.lost:
        at_least = "gpu-lost"
    elif gpu.ecc_uncorrected:
        at_least = "hardware"
    elif attempt.outcome == "fallback":
        at_least = "fallback"
    evidence = observed.output if observed.evidence is None else observed.evidence
    crash = attempt.ending if attempt.outcome == "crashed" else None
    diagnosis = diagnose([evidence], crash, gpu.xids, at_least)
    return replace(
        attempt,
        cause=diagnosis.cause,
        confidence=diagnosis.confidence,
        evidence=diagnosis.evidence,
        tail=tail(observed.output),
    )


def _excuse(
    attempt: Attempt, case: Case, observed: Observed, baseline: Collection[Signature]
) -> Excuse | None:
    if not attempt.ran:  # a worker may find that its release lacks what the case needs
        return "unsupported" if isinstance(observed.end, Exited) else None
    if not attempt.failed or attempt.outcome == "lost":
        return None
    # Beside most causes an Xid is a second failure, which no known one excuses.
    if attempt.gpu and attempt.gpu.xids and not causes()[attempt.cause].raises_xids:
        return None
    if case.expect and case.expect.matches(attempt.signature):
        return "expected"
    return "baseline" if attempt.signature in baseline else None
