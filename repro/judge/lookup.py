"""What the diagnosis's tables say of an attempt: the advice, and the known faults."""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from repro.cases.case import Case
from repro.diagnosis import advice
from repro.diagnosis.clues import Clues
from repro.diagnosis.diagnose import Diagnosis
from repro.diagnosis.known_faults import Facts, explaining, matching
from repro.records.journal import Attempt, Stack
from repro.worker.protocol import Broken

# With these, the outcome is the whole finding, and no log holds a sign to advise on.
_SELF_EXPLAINING = ("wrong-result", "leaked", "hung", "incomplete", "lost")
_BLOCKING = "CUDA_LAUNCH_BLOCKING"


def with_advice(attempt: Attempt, case: Case, diagnosis: Diagnosis) -> Attempt:
    clues, calls = _clues(attempt.stack).over(diagnosis.clues), list(_calls(attempt, case))
    device = _device(attempt, case)
    no_cudnn = device == "cpu" or {call["through_cudnn"] for call in calls} == {False}
    if no_cudnn and not attempt.cause.startswith("cudnn-"):
        clues = replace(clues, cudnn=None)  # its faults are not to blame
    failure = {key: getattr(attempt, key) for key in ("failed", "outcome", "cause", "phase")}
    failure |= {"device": device} if device else {}
    properties = {"broken": attempt.properties}
    known = matching(clues, [*calls, *diagnosis.calls], failure | properties, diagnosis.texts)
    known = [] if case.law and attempt.outcome == "wrong-result" else known

    def explained(broken: Broken) -> Broken:
        facts = failure | {"broken": [broken.property], "said": broken.where}
        found = explaining(clues, calls, facts | {"drawn": broken.trigger})
        return dataclasses.replace(broken, known_fault=next(iter(found), None))

    # One fault may break a property with several triggers.
    every = list(map(explained, attempt.broken))
    broken = list({(b.property, b.known_fault or b.trigger): b for b in reversed(every)}.values())
    names = [each.known_fault for each in every]
    if attempt.outcome != "wrong-result":
        names += explaining(clues, calls, failure | {"text": diagnosis.texts})[:1] or [None]
    named = list(dict.fromkeys(filter(None, names)))
    attempt = replace(
        attempt,
        broken=sorted(broken, key=every.index),
        known_faults=list(dict.fromkeys([*named, *(fault.name for fault in known)])),
        explained_by=named if all(names) else [],
        next="triage",
    )
    if attempt.cause == "unknown" and attempt.outcome in _SELF_EXPLAINING:
        return attempt
    holds = {
        f"on_{device}": True,
        "no_cudnn": no_cudnn,
        "trained": attempt.steps,
        "blocking": "1" in (case.env.get(_BLOCKING), attempt.stack.settings.get(_BLOCKING)),
        "suites_model": case.training,
        "resembles": known,
    }
    signs = {*diagnosis.signs, *(name for name, value in holds.items() if value)}
    if calls:
        signs |= set.intersection(*map(_size_signs, calls))
    steps = advice.steps(diagnosis.symptom, clues, signs)
    has_gpu = attempt.outcome == "fallback" and device == case.tier
    return replace(attempt, advice=steps, next="triage" if has_gpu else diagnosis.symptom.next)


def _size_signs(call: Facts) -> set[str]:
    length, batch, inputs, units = (
        value if isinstance(value := call.get(key), int) else None
        for key in ("seq_length", "batch_size", "input_size", "units")
    )
    return advice.size_signs(length, batch, (inputs or 0) + (units or 0))


def _device(attempt: Attempt, case: Case) -> str | None:
    """Where it was seen to run."""
    if case.tier == "cpu":
        return "cpu"
    if attempt.proof:
        return attempt.proof.device
    return max((call.device for call in attempt.calls), default=None)


def with_risks(passed: Attempt, case: Case) -> Attempt:
    """The known faults whose trigger a watched program's calls have."""
    known = matching(_clues(passed.stack), list(_calls(passed, case))) if passed.calls else []
    return replace(passed, known_faults=[fault.name for fault in known])


def _clues(stack: Stack) -> Clues:
    return Clues(
        framework=stack.framework_name,
        release=stack.release,
        keras=stack.keras,
        cudnn=stack.cudnn,
        cuda=stack.cuda,
        driver=stack.driver,
        card=stack.gpu,
        windows=(stack.os or "").startswith("Windows"),
    )


def _calls(attempt: Attempt, case: Case) -> Iterator[Facts]:
    watched = attempt.watched
    in_flight = watched.in_flight if attempt.failed and watched and not watched.returned else ()
    for call in in_flight or attempt.calls:
        yield dataclasses.asdict(call) | {
            "masked": call.mask != "none",
            "through_cudnn": call.cudnn,
        }
    if not (job := case.training) or job.law or attempt.phase == "startup":
        return
    asked = job.cudnn and case.tier == "gpu"
    through_cudnn = None
    if attempt.proof:
        through_cudnn = attempt.proof.forward > 0
    elif attempt.cause.startswith("cudnn-") or not asked:  # it died in its first step
        through_cudnn = attempt.cause.startswith("cudnn-")
    for number, layer in enumerate(job.model.recurrent):
        yield dataclasses.asdict(layer) | {
            "cell": layer.type,
            "directions": layer.directions,
            "follows_another": number > 0,
            "feeds_another": number + 1 < len(job.model.recurrent),
            "loss_at_every_step": job.model.loss_at_every_step,
            "seq_length": job.model.seq_length,
            "batch_size": job.model.batch_size,
            "precision": job.precision,
            "autocast": job.autocast,
            "masked": job.mask != "none",
            "training": not job.inference,
            "asked_for_cudnn": asked,
            "through_cudnn": through_cudnn,
        }
