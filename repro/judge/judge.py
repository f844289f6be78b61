"""Only this package gives an attempt an outcome. A pass must be earned: it comes last."""

import dataclasses
import signal
import sys
from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from repro.cases.case import Case
from repro.common.wording import duration, size
from repro.diagnosis.diagnose import crash_lines, diagnose, lines_showing
from repro.diagnosis.logtext import tail
from repro.diagnosis.shapes import find_shape
from repro.judge import samples
from repro.judge.completion import Ruling, completion
from repro.judge.lookup import with_advice, with_risks
from repro.judge.samples import find_leak
from repro.outcomes.endings import is_crash, name_ending, name_timeout, never_started
from repro.outcomes.vocabulary import Cause, Signature, fatal_causes
from repro.records.journal import Attempt, Excuse, GpuReadings
from repro.records.observed import CutOff, Exited, Lost, Observed, TimedOut
from repro.worker.protocol import Call

_WAITS = {
    "startup": "no first step within",
    "stall": "no progress for",
    "total": "still running after",
    "check": "the check was still running after",
}


def begun(**facts: Any) -> Attempt:
    """As an attempt stands if its end is never written."""
    return Attempt(outcome="lost", **facts)


def not_run(
    attempt: Attempt, reason: str, excuse: Excuse | None = None, cause: Cause = "none"
) -> Attempt:
    facts = {"reason": reason, "excuse": excuse, "cause": cause}
    return replace(attempt, outcome="not-run", **facts, advice=[], known_faults=[], next=None)


def judge(
    started: Attempt,
    case: Case,
    observed: Observed,
    baseline: Collection[Signature] = (),
    accepted: Collection[str] = (),
) -> Attempt:
    """Complete an attempt's start record. `baseline` holds the case's known failures."""
    observed = _with_first_crash(observed)
    told, ruling = observed.told, _ruling(case, observed)
    attempt = replace(
        started,
        outcome=ruling.outcome,
        reason=ruling.reason,
        cut_short=ruling.cut_short,
        ending=_ending(observed),
        phase=ruling.phase or told.phase,
        steps=told.steps,
        confirmed_steps=told.confirmed_steps
        if case.training
        else min(told.steps, told.counted_steps),
        seconds=observed.seconds,
        gpu=observed.gpu,
        proof=told.proof,
        first_loss=told.first_loss,
        last_loss=told.last_loss,
        errors=told.errors,
        broken=told.broken + ([told.trying] if told.trying and _died(observed, ruling) else []),
        step_seconds=samples.step_seconds(told.samples),
        memory_bytes=samples.peak_memory(told.samples),
        samples=samples.thinned(told.samples),
        watched=told.watched,
        calls=told.calls,
        last_call=_last_call(observed),
    )
    if attempt.failed:
        attempt = _diagnosed(attempt, case, observed, ruling)
    else:
        attempt = with_risks(attempt, case)
    attempt = excused(attempt, case, observed, baseline, accepted)
    if (squeeze := observed.squeeze) and _only_lacked_room(attempt, case, observed):
        reason = (
            f"it ran out of memory, which is no fault here: it needs an estimated "
            f"{size(squeeze.estimate)}, and only {size(squeeze.free)} were free"
        )
        return not_run(attempt, reason, None if squeeze.is_demanded else "too-big")
    return attempt


def _died(observed: Observed, ruling: Ruling) -> bool:
    return ruling.failed and not isinstance(observed.end, CutOff) and observed.end != Exited(0)


def _only_lacked_room(attempt: Attempt, case: Case, observed: Observed) -> bool:
    """A crash, an Xid or a leak is a fault, however full the card was."""
    job = case.training
    if not job or attempt.outcome != "error" or attempt.excuse == "expected":
        return False
    if (attempt.gpu and attempt.gpu.trouble) or observed.survived:
        return False
    if find_leak(observed.told.samples, len(job.model.lengths)):
        return False
    return attempt.cause == "out-of-memory" or (job.limits_memory and attempt.cause == "cudnn-init")


def _with_first_crash(observed: Observed) -> Observed:
    """A watched process that crashed gives the attempt its ending, whatever its parent did then."""
    watched = observed.told.watched
    if sys.platform == "win32" and observed.end == Exited(3) and crash_lines(observed.output):
        observed = dataclasses.replace(observed, end=Exited(-signal.SIGABRT))  # as abort() ends
    if not (watched and watched.signal):
        return observed
    return dataclasses.replace(observed, end=Exited(-watched.signal), evidence=None)


def _ruling(case: Case, observed: Observed) -> Ruling:
    """The process's own failure; else what the card or its output holds against it; else none."""
    ruling = _own_ruling(case, observed)
    if not ruling.failed:
        ruling = _held_against(case, observed) or ruling
    if observed.survived:
        reason = "; ".join(filter(None, [ruling.reason, "a process survived SIGKILL"]))
        return Ruling(ruling.outcome if ruling.failed else "hung", reason, ruling.phase)
    return ruling


def _held_against(case: Case, observed: Observed) -> Ruling | None:
    """A fault is a fault, whether the program then went on or we cut it off."""
    end, fatal = observed.end, fatal_causes(case.tier)
    then = f"and then {end.reason}" if isinstance(end, CutOff) else "though it exited 0"
    if observed.gpu and observed.gpu.trouble:
        return Ruling("error", observed.gpu.trouble)
    if isinstance(end, CutOff):
        if (stopped := observed.told.stopped) and stopped.outcome != "not-run":
            return Ruling(stopped.outcome, f"{stopped.reason}, {then}", stopped.phase)
        fatal |= {"native-crash"}  # of a child, since it is still there itself
    if lines_showing(fatal, observed.own_output):
        return Ruling("error", f"it printed a fatal error, {then}", causes=fatal)
    if crash_lines(observed.own_output):
        return Ruling("error", f"a process that it started crashed, {then}")
    if observed.wrong_release and isinstance(end, Exited) and not observed.told.stopped:
        return Ruling("fallback", observed.wrong_release)
    return None


def _own_ruling(case: Case, observed: Observed) -> Ruling:
    stopped = observed.told.stopped
    match observed.end:
        case Lost(reason):
            return Ruling("lost", reason)
        case CutOff(reason):
            return Ruling("not-run", reason)
        case TimedOut(limit, seconds):
            return Ruling("hung", f"{_WAITS[limit]} {duration(seconds)}, so it was killed")
        case Exited(0):
            return completion(case, observed.told, observed.may_stop_early)
        case Exited(1) if stopped and observed.told.watched and _is_own_finding(observed):
            return Ruling(stopped.outcome, stopped.reason)
        case Exited(code):
            earlier = f"before that, {stopped.reason}" if stopped else None
            return Ruling("crashed" if is_crash(code) else "error", earlier)


def _is_own_finding(observed: Observed) -> bool:
    """A wrong answer came first, and no error of the GPU explains the program's exit."""
    return bool(observed.told.broken) and not lines_showing(
        fatal_causes("gpu"), observed.own_output
    )


def _last_call(observed: Observed) -> Call | None:
    """TensorFlow's own error names the failed call's sizes, which a graph may have kept from us."""
    watched = observed.told.watched
    if not (watched and watched.in_flight):
        return None
    if watched.compiled and (found := find_shape(observed.output.lower())):
        shape = found.shape
        for call in reversed(watched.in_flight):
            if (call.input_size, call.units) == (shape.input_size, shape.units):
                return dataclasses.replace(
                    call, seq_length=shape.seq_length, batch_size=shape.batch_size
                )
    return watched.in_flight[-1]


def _ending(observed: Observed) -> str | None:
    match observed.end:
        case Exited(code):
            return name_ending(code)
        case TimedOut(limit, _, stopped_by):
            return name_timeout(limit, stopped_by)
    return None


def _diagnosed(attempt: Attempt, case: Case, observed: Observed, ruling: Ruling) -> Attempt:
    gpu = observed.gpu or GpuReadings()
    at_least: Cause = "unknown"
    if gpu.lost:
        at_least = "gpu-lost"
    elif gpu.ecc_uncorrected:
        at_least = "hardware"
    elif attempt.outcome == "fallback":
        at_least = "fallback"
    events = "\n".join(["", *(gpu.events or [])]).encode()
    crash = attempt.ending if attempt.outcome == "crashed" else None
    output, is_sound = [observed.own_output, events], bool(case.training)
    diagnosis = diagnose(output, crash, gpu.xids, at_least, ruling.causes, is_sound)
    attempt = replace(
        attempt,
        cause=diagnosis.cause,
        was_unknown=diagnosis.was_unknown,
        confidence=diagnosis.confidence,
        evidence=diagnosis.evidence,
        tail=tail(observed.output),
    )
    if attempt.watched and (bad := attempt.watched.bad_value) and not gpu.trouble:
        advice = ["Find where the program makes that value."]
        facts = {"confidence": "high", "was_unknown": False, "advice": advice}
        return replace(attempt, cause="program-error", evidence=[bad], **facts)
    attempt = with_advice(attempt, case, diagnosis)
    is_whole = _is_all_that_failed(attempt, case, observed)
    return attempt if is_whole else replace(attempt, explained_by=[])


def _is_all_that_failed(attempt: Attempt, case: Case, observed: Observed) -> bool:
    """Whether nothing hides behind what a known fault explains."""
    if attempt.outcome in ("crashed", "hung", "lost") or (attempt.gpu and attempt.gpu.trouble):
        return False
    if observed.survived or observed.wrong_release:
        return False
    if attempt.outcome != "wrong-result":
        return not lines_showing(fatal_causes(case.tier), observed.own_output)
    rest = dataclasses.replace(observed, told=dataclasses.replace(observed.told, stopped=None))
    return _ruling(case, rest).outcome == "passed"


def excused(
    attempt: Attempt,
    case: Case,
    observed: Observed,
    baseline: Collection[Signature],
    accepted: Collection[str],
) -> Attempt:
    return replace(
        attempt,
        excuse=_excuse(attempt, case, observed, baseline, accepted),
        baseline=list(baseline),
    )


def _excuse(
    attempt: Attempt,
    case: Case,
    observed: Observed,
    baseline: Collection[Signature],
    accepted: Collection[str],
) -> Excuse | None:
    if not attempt.ran:  # a worker may find that its release lacks what the case needs
        is_asked_for = case.against or observed.records
        return "unsupported" if isinstance(observed.end, Exited) and not is_asked_for else None
    if not attempt.failed or attempt.outcome == "lost" or observed.wrong_release:
        return None
    if isinstance(observed.end, Exited) and never_started(observed.end.code, observed.output):
        return None  # nothing was tested
    if attempt.has_second_fault:
        return None
    if case.expect and any(map(case.expect.covers, attempt.signatures)):
        return "expected"
    if attempt.explained_by and {*attempt.explained_by} <= {*accepted}:
        return "accepted"
    return "baseline" if attempt.is_among(baseline) else None
