"""From what was observed to an outcome. A pass must be earned: it is the last thing tried."""

import statistics
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from repro.cases.case import Case, Training
from repro.diagnosis.diagnose import diagnose
from repro.diagnosis.endings import is_crash, name_ending
from repro.diagnosis.logtext import tail
from repro.isolation.progress import Progress
from repro.isolation.supervisor import Ending
from repro.records import Attempt, GpuReadings, Proof, Sample
from repro.runner.leaks import find_leak
from repro.vocabulary import Cause, Outcome
from repro.wording import duration

OUT_OF_TIME = "the time budget ran out"
_STORED_SAMPLES = 16
_TIMEOUTS = {
    "startup": ("start-up timeout", "no first step within"),
    "stall": ("stall timeout", "no progress for"),
    "total": ("timeout", "still running after"),
    "check": ("check timeout", "the check was still running after"),
}


def judge(
    started: Attempt,
    case: Case,
    progress: Progress,
    ending: Ending,
    gpu: GpuReadings | None,
    budgeted: bool = False,
    cut_off: bool = False,
) -> Attempt:
    """`budgeted`: a worker may stop early. `cut_off`: the total limit was the time budget's."""
    facts, samples = progress.facts, [Sample(*sample) for sample in progress.samples]
    attempt = replace(
        started,
        steps=progress.steps,
        phase=progress.phase,
        gpu=gpu,
        proof=msgspec.convert(facts.get("proof"), Proof | None),
        first_loss=facts.get("first_loss"),
        last_loss=facts.get("last_loss"),
        errors=facts.get("errors", {}),
        step_seconds=_step_seconds(samples),
        memory_bytes=max((s.device_bytes or s.host_bytes or 0 for s in samples), default=0) or None,
        samples=_thinned(samples),
    )
    if cut_off and ending.timeout and ending.timeout.limit == "total":
        attempt = replace(attempt, outcome="not-run", reason=OUT_OF_TIME)
    elif ending.timeout:
        attempt = _hung(attempt, case, ending)
    elif ending.code is None:
        attempt = replace(attempt, outcome="lost", reason="the process that watched it was killed")
    else:
        outcome, reason = _outcome(attempt, case, progress, ending.code, budgeted)
        attempt = replace(attempt, outcome=outcome, reason=reason, ending=name_ending(ending.code))
        if "stopped" in facts and ending.code == 0:
            attempt = replace(attempt, phase=facts["stopped"][2])
        if outcome == "not-run":
            attempt = replace(attempt, excuse="unsupported")
    if not attempt.failed and (trouble := _gpu_trouble(gpu)):
        attempt = replace(attempt, outcome="error", reason=trouble, excuse=None)
    if ending.survived:
        outcome = attempt.outcome if attempt.failed else "hung"
        reason = "; ".join(filter(None, [attempt.reason, "a process survived SIGKILL"]))
        attempt = replace(attempt, outcome=outcome, reason=reason, excuse=None)
    if attempt.outcome == "passed" and isinstance(case.job, Training):
        leak = find_leak(samples, len(case.job.model.lengths))
        attempt = (
            replace(attempt, outcome="leaked", reason=leak, phase="training") if leak else attempt
        )
    return _diagnosed(attempt, progress, ending) if attempt.failed else attempt


def _hung(attempt: Attempt, case: Case, ending: Ending) -> Attempt:
    timeout = ending.timeout
    assert timeout
    name, phrase = _TIMEOUTS[timeout.limit]
    reason = f"{phrase} {duration(getattr(case.limits, timeout.limit))}, so it was killed"
    if ending.stopped_by:
        name += f" after {name_ending(-ending.stopped_by)}"
    return replace(
        attempt,
        outcome="hung",
        ending=name,
        reason=reason,
        steps=timeout.steps,
        phase=timeout.phase,
    )


def _outcome(
    attempt: Attempt, case: Case, progress: Progress, code: int, budgeted: bool
) -> tuple[Outcome, str | None]:
    stopped = progress.facts.get("stopped")
    if code != 0:
        return "crashed" if is_crash(code) else "error", stopped and f"before that, {stopped[1]}"
    if stopped:
        return stopped[0], stopped[1]
    planned = case.steps or 0
    short = f"at step {attempt.steps:,} of {planned:,}" if attempt.steps < planned else None
    if not isinstance(case.job, Training):
        return ("incomplete", f"it exited {short}") if short else ("passed", None)
    if not progress.facts.get("finished") or (short and not budgeted) or not attempt.steps:
        return "incomplete", f"it exited {short or 'before it said that it had finished'}"
    if doubt := unproven(attempt.proof, case.tier, case.job.cudnn):
        return "fallback", doubt
    return "passed", short and f"the time budget ended it {short}"


def unproven(proof: Proof | None, tier: str, cudnn: bool) -> str | None:
    if proof is None:
        return "the worker gave no proof of where it ran"
    if proof.device != tier:
        return f"it ran on the {proof.device.upper()}, not the {tier.upper()}"
    if tier == "cpu" or not cudnn:
        used = proof.forward or proof.backward
        return "cuDNN was not asked for, yet the proof says that it ran" if used else None
    if min(proof.forward, proof.backward) < max(proof.calls, 1):
        return (
            f"of {proof.calls} recurrent calls, {proof.forward} went through cuDNN forward "
            f"and {proof.backward} backward"
        )
    return None


def _gpu_trouble(gpu: GpuReadings | None) -> str | None:
    if gpu and gpu.xids:
        return f"the driver reported Xid {', '.join(map(str, gpu.xids))} on its GPU"
    if gpu and gpu.lost:
        return f"NVML says: {gpu.lost}"
    if gpu and gpu.ecc_uncorrected:
        return "its GPU had an uncorrectable ECC error"
    return None


def _diagnosed(attempt: Attempt, progress: Progress, ending: Ending) -> Attempt:
    output, gpu = progress.output.kept(), attempt.gpu or GpuReadings()
    at_least: Cause = "fallback" if attempt.outcome == "fallback" else "unknown"
    at_least = "gpu-lost" if gpu.lost else "hardware" if gpu.ecc_uncorrected else at_least
    before_our_signals = ending.timeout.output if ending.timeout else output
    crash = attempt.ending if attempt.outcome == "crashed" else None
    diagnosis = diagnose([before_our_signals], crash, gpu.xids, at_least)
    return replace(
        attempt,
        cause=diagnosis.cause,
        confidence=diagnosis.confidence,
        evidence=diagnosis.evidence,
        tail=tail(output),
    )


def _step_seconds(samples: list[Sample]) -> float | None:
    """The median, after the steps that warm up."""
    steady = samples[max(1, len(samples) // 10) :]
    times = [(b.seconds - a.seconds) / (b.step - a.step) for a, b in pairwise(steady)]
    return statistics.median(times) if len(times) >= 5 else None


def _thinned(samples: list[Sample]) -> list[Sample]:
    """Evenly spread over the steps, with time counted from the first."""
    if not samples:
        return []
    last, origin = samples[-1].step, samples[0].seconds
    kept = {-(-sample.step * _STORED_SAMPLES // last): sample for sample in samples}
    return [replace(s, seconds=round(s.seconds - origin, 5)) for s in kept.values()]
