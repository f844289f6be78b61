"""Run a triage, and keep its result in the run."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from repro.cases.case import Case, Command
from repro.cases.variables import HIDDEN
from repro.cases.vary import vary
from repro.common.errors import InputError
from repro.common.paths import from_here
from repro.common.wording import command_line
from repro.gpu.devices import machine
from repro.outcomes.vocabulary import Signature
from repro.records.journal import Attempt, Stack
from repro.report.triage import setting
from repro.runner.replay import OutOfTimeError, Replay, Search, UnhealthyCardError
from repro.runner.settings import RunnerSettings
from repro.search.selection import MAKE_A_CAPTURE, Selected
from repro.search.triage.changes import changes, known_fixes, variants
from repro.search.triage.conclusion import cheapest, conclude
from repro.search.triage.releases import Consent, other_releases
from repro.search.triage.sanitizer import guilty_kernel
from repro.search.triage.series import Series
from repro.search.triage.trial import FIRST_ATTEMPTS
from repro.stacks.environment import Environments
from repro.stacks.overlay import computing_package, is_cudnn
from repro.store.state import (
    STATE_VERSION,
    TRIAGE,
    Conclusion,
    Experiment,
    Subject,
    Triage,
    Workaround,
    exclusive,
    load_state,
    save_state,
    triage_folder,
)
from repro.watch.rebuild import assumptions

INTERRUPTED = "it was interrupted"
_FEWEST_STEPS = 20
_PROGRAM_SPARED = "the program itself, since its call fails alike; give --program to rerun it too"
_UNFINISHED = "unfinished.json"


class _Unfinished(msgspec.Struct):
    started: float  # earlier attempts belong to an earlier triage
    version: int = STATE_VERSION


def triage_case(
    selected: Selected, settings: RunnerSettings, seconds: float, consent: Consent
) -> Triage:
    """Go on with an unfinished triage of this case, or begin another."""
    case, failure, say = selected.case, selected.failure, consent.say
    if not (failure and selected.run) or selected.origin:
        raise InputError(f"{case.id} did not fail in that run; give --run a run in which it did")
    if failure.isolation == "spawn" and case.training:
        settings = replace(settings, isolation="spawn")
    folder = triage_folder(selected.run.folders[0], case.id)
    with exclusive(folder):
        triage, began = Triage(case=case.id, chased=failure.signature), _began(folder / _UNFINISHED)
        triage.known_faults = failure.explained_by or failure.known_faults
        if selected.bad_value:  # which no experiment could add to
            triage.reproduced = triage.finished = True
            triage.conclusion = Conclusion("program", selected.bad_value)
            _keep(triage, folder)
            return triage
        search = Search(folder, settings, time.monotonic() + seconds, say)
        with search.open("triage", case, began, failure.watched) as replay:
            cards = [gpu.uuid for gpu in machine().usable] if case.tier == "gpu" else []
            card = min(cards, key=lambda uuid: uuid != failure.stack.gpu_uuid, default=None)
            pins, triage.not_tried = other_releases(case, failure, settings.environments)
            fixes, environments = known_fixes(failure), settings.environments
            pins = list(dict.fromkeys([*fixes, *pins]))
            every = _series(selected, failure, card, pins, triage, environments)
            try:
                python = environments.python(case)
                _allow_fixes(every, fixes, consent, python)
                if failing := _run(every, selected, replay, consent, python, triage):
                    python = settings.environments.python(failing.case)
                    triage.kernel = guilty_kernel(
                        failing.case, failure, python, folder, replay, card
                    )
                triage.finished = not triage.stopped
            except OutOfTimeError:
                triage.stopped = "the time budget ran out"
            except UnhealthyCardError as error:
                triage.stopped = str(error)
            except KeyboardInterrupt:
                triage.stopped = INTERRUPTED
        _summarise(triage, every, selected)
        _keep(triage, folder)
    return triage


def _began(path: Path) -> float:
    """When the unfinished triage did, or else now."""
    if not path.exists():
        save_state(path, _Unfinished(time.time()))
    return load_state(path, _Unfinished).started


def _keep(triage: Triage, folder: Path) -> None:
    """A finished result gives way only to another."""
    path = folder / TRIAGE
    if triage.finished or not (path.exists() and load_state(path, Triage).finished):
        save_state(path, triage)
    if triage.finished:
        (folder / _UNFINISHED).unlink()


def _series(
    selected: Selected,
    failure: Attempt,
    card: str | None,
    pins: list[str],
    triage: Triage,
    environments: Environments,
) -> list[Series]:
    case = selected.case
    others = [gpu for gpu in machine().usable if gpu.uuid != card] if card else []
    if case.training:
        # Steps that no failure has come near only make every pass slower.
        latest = max(each.steps for each in selected.attempts if each.failed)
        case = vary(case, steps=min(case.training.steps, max(_FEWEST_STEPS, 4 * (latest + 1))))
    subjects: list[tuple[Subject, Case, Signature]] = []
    if selected.is_watched and selected.chased:
        try:
            rebuilt = selected.model_case()
        except InputError as error:
            triage.not_tried.append(f"the rebuilt call: {error}")
        else:
            rebuilt = vary(rebuilt, steps=max(_FEWEST_STEPS, rebuilt.steps or 0))
            subjects.append(("rebuilt", rebuilt, selected.chased))
        if captured := selected.captured:
            subjects.append(("captured", captured.case(), selected.chased))
    elif not case.training:
        triage.not_tried.append("cuDNN, determinism and the model's sizes: use `repro watch` first")
    subjects.append(("case" if case.training else "program", case, failure.signature))
    downloads = environments.needs_download
    return [
        Series(*each, variants(each[1], failure, others, pins), card, downloads)
        for each in subjects
    ]


def _allow_fixes(every: Sequence[Series], fixes: list[str], consent: Consent, python: str) -> None:
    """Unlike other releases, these are downloaded before all else."""
    for pin in fixes[:1]:
        consent.say(f"it resembles a known fault, whose fix is: pip install {pin}")
    lacking = [pin for pin in fixes if any(pin in series.downloads for series in every)]
    if lacking and consent.to_download(lacking, python, first=True):
        for series, pin in itertools.product(every, lacking):
            series.allow_download(pin, None)
    elif lacking:
        consent.say("to have that confirmed, give --download")


def _run(
    every: Sequence[Series],
    selected: Selected,
    replay: Replay,
    consent: Consent,
    python: str,
    triage: Triage,
) -> Series | None:
    """The first that fails alike. A program's call comes before it, since that touches no files."""
    failing: list[Series] = []
    # An answer is told at once if it costs less than the last, and than a known fault's fix.
    has_fix = selected.failure and known_fixes(selected.failure)
    drawbacks = [changes()["with"].drawback + 1 if has_fix else math.inf]

    def found(experiment: Experiment) -> None:
        drawback, fix = (
            changes()[experiment.change].drawback,
            cheapest([experiment], selected.framework),
        )
        if fix and drawback < drawbacks[-1]:
            which = "a cheaper" if drawbacks[1:] else "first"
            consent.say(f"{which} answer: {setting(fix.change, fix.value)} stops it")
            for line in fix.lines:
                consent.say(f"  {line}")
            drawbacks.append(drawback)

    for series in every:
        is_call, job = series.on in ("rebuilt", "captured"), series.case.job
        if failing and (is_call or not consent.program):
            if not is_call:
                triage.not_tried.append(_PROGRAM_SPARED)
            continue
        if series.on == "program" and isinstance(job, Command):
            # A change that stops it takes about six attempts, and as many unchanged ones.
            times = (13 + len(series.trial.arms)) * selected.enough_attempts // 6
            if any(HIDDEN in word for word in job.arguments):
                consent.say("A secret among its arguments was not stored, so it will lack that.")
            if not consent.to_rerun(job.folder, times):
                triage.stopped = "only the program itself fails so; to rerun it, give --program"
                break
        series.run(
            replay, selected.enough_attempts if is_call else FIRST_ATTEMPTS, consent.say, found
        )
        if series.trial.reproduced:
            failing.append(series)
        if series.on == "rebuilt":
            triage.not_tried += [
                f"in the rebuilt call, {line}" for line in assumptions(selected.fatal_calls)
            ]
            if not (failing or selected.captured):
                triage.not_tried.append(f"the captured call: {MAKE_A_CAPTURE}")
    if failing and failing[0].downloads:
        allowed = consent.to_download(failing[0].downloads, python)
        _try_releases(failing[0], allowed, lambda: failing[0].run(replay, 0, consent.say, found))
    for series in failing[1:]:
        series.not_tried |= {n: "" for n, arm in enumerate(series.trial.arms) if arm.waits}
    return failing[0] if failing else None


def _try_releases(series: Series, allowed: bool, run: Callable[[], None]) -> None:
    """One at a time, so that an answer never waits for the next download."""
    for pin in series.downloads:
        why_not = None if allowed else "it needs a download; give --download"
        has_answer = any((e.change, e.verdict) == ("with", "stops") for e in series.experiments())
        if has_answer and computing_package(pin.partition("==")[0]):
            why_not = "it is a large download, and another release already stops the failure"
        series.allow_download(pin, why_not)
        run()


def _summarise(triage: Triage, every: Sequence[Series], selected: Selected) -> None:
    failing = [series for series in every if series.trial.reproduced]
    triage.reproduced = bool(failing)
    every = every[::-1]  # the program's own results first
    triage.unchanged = [counts for series in every if (counts := series.unchanged()).attempts]
    triage.experiments = [each for series in every for each in series.experiments()]
    triage.experiments.sort(key=lambda e: (e.verdict != "stops", changes()[e.change].drawback))
    triage.not_tried += {why: 0 for series in every for why in series.not_tried.values() if why}
    stacks = {a.stack for series in every for own in series.attempts.values() for a in own}
    unchanged = selected.failure and selected.failure.stack.replaced
    on_gpu = [
        stack
        for stack in stacks
        if stack.gpu_uuid and stack.replaced in (None, unchanged)  # not the other releases
    ]
    triage.conclusion = conclude(
        triage,
        on_gpu=selected.case.tier == "gpu",
        same_cudnn=len({stack.cudnn for stack in on_gpu}) == 1,
        same_model=len({stack.gpu for stack in on_gpu}) == 1,
    )
    best = triage.workaround = cheapest(triage.experiments, selected.framework)
    tried = [each.value for each in triage.experiments]
    fixes = [p for p in known_fixes(selected.failure) if p not in tried] if selected.failure else []
    if (
        fixes
        and (failing or triage.stopped)
        and (not best or changes()[best.change].drawback > changes()["with"].drawback)
    ):
        cost = "not measured: this is a known fault's fix, and --download would try it"
        triage.workaround = Workaround(
            change="with", value=fixes[0], lines=[f"pip install {fixes[0]}"], cost=cost
        )
    triage.next = _next_command(triage, [*failing, every[0]][0], selected)


def _next_command(triage: Triage, last: Series, selected: Selected) -> str | None:
    assert selected.run
    folder = from_here(selected.run.folders[0])
    where = [selected.case.id, "--run", folder]
    if not triage.finished:
        where += ["--program"] * ("--program" in (triage.stopped or ""))
        return command_line(["repro", "triage", *where])
    if not triage.reproduced:
        return None
    if selected.failure and (ends := _bisect_ends(triage, selected.failure.stack)):
        return command_line(["repro", "bisect", "start", *ends, "--like", folder])
    if triage.conclusion.blame == "driver":
        return command_line(["repro", "bisect", "start", "versions.txt", "--like", folder])
    can_shrink = last.case.training or last.on == "captured"
    if can_shrink and triage.conclusion.blame != "card":
        return command_line(["repro", "shrink", *where]) + " && repro export --run shrink"
    if last.case.training or selected.is_watched:
        return command_line(["repro", "export", *where])
    return command_line(["repro", "watch", "--", *getattr(last.case.job, "arguments", ())])


def _bisect_ends(triage: Triage, stack: Stack) -> list[str]:
    """If another release stops it."""
    for each in triage.experiments:
        if (each.change, each.verdict) == ("with", "stops"):
            name, _, good = each.value.partition("==")
            bad = (
                stack.cudnn if is_cudnn(name) else stack.keras if name == "keras" else stack.release
            )
            return [f"--package={name}", f"--good={good}", f"--bad={bad}"] if bad else []
    return []
