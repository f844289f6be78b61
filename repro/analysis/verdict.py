"""Is this stack safe, as far as this run can tell?"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from repro.analysis import headlines
from repro.analysis.worth import worth
from repro.cases.case import Case, Command
from repro.common.wording import counted, listed
from repro.records.journal import Attempt
from repro.store.run import Run
from repro.watch import calls

STATUSES = ["failed", "not run", "failed as expected", "passed", "left out"]  # worst first


@dataclass(frozen=True)
class Verdict:
    exit_code: int
    headline: str
    problems: list[str]  # what fails the run besides its failed attempts
    caveats: list[str]  # what a pass does not cover


def status(attempts: Sequence[Attempt]) -> str:
    """One word for a case: that of its worst attempt."""
    return STATUSES[min(map(_rank, attempts))]


def _rank(attempt: Attempt) -> int:
    if attempt.outcome == "passed":
        return STATUSES.index("passed")
    if attempt.ran:
        return STATUSES.index("failed as expected" if attempt.excuse else "failed")
    return STATUSES.index("left out" if attempt.excuse else "not run")


def verdict(run: Run) -> Verdict:
    code, headline = conclude(run, map(status, run.by_key().values()))
    return Verdict(code, headline, problems(run), _caveats(run))


def conclude(run: Run, statuses: Iterable[str]) -> tuple[int, str]:
    """The exit code and the headline, from each case's status."""
    counts = dict.fromkeys(STATUSES, 0) | Counter(statuses)
    leased = [
        attempt
        for attempt in run.attempts
        if (attempt.ran or attempt.excuse == "enough") and run.cases[attempt.case].tier == "gpu"
    ]
    on_gpu = any(not a.watched or any(call.device == "gpu" for call in a.calls) for a in leased)
    scope = "" if on_gpu else headlines.NO_CALL if leased else headlines.NO_GPU
    code = int(bool(counts["failed"] or counts["not run"] or run.problems or run.unreadable))
    had_enough = any(attempt.excuse == "enough" for attempt in run.attempts)
    if run.is_running and not (counts["failed"] or run.retired_a_gpu):
        code = 5
    elif not (code or counts["passed"] or counts["failed as expected"] or had_enough):
        return 5, headlines.of_nothing(why_nothing_ran(run))
    return code, headlines.of_run(code, counts, scope, run.is_running)


def why_nothing_ran(run: Run) -> str | None:
    return next((attempt.reason for attempt in run.attempts), "no case was selected")


def problems(run: Run) -> list[str]:
    by_reason = defaultdict(list)
    for attempt in run.attempts:
        if attempt.fails_run and not attempt.ran:
            by_reason[attempt.reason].append(attempt.key)
    unrun = [f"not run ({reason}): {listed(keys)}" for reason, keys in by_reason.items()]
    return [*dict.fromkeys(run.problems), *run.unreadable, *unrun]


def _doubt(passed: Attempt, case: Case) -> str | None:
    """What this pass does not cover."""
    if isinstance(job := case.job, Command):
        silent = job.progress is not None and not passed.steps
        unseen = calls.doubt_about(passed, case.tier) if job.watch else None
        return unseen or ("passed, but the progress pattern counted no step" if silent else None)
    if not job.check and not job.law:
        return "ANSWERS WERE NOT CHECKED (--no-check, or check = false)"
    if passed.steps and not passed.confirmed_steps:
        return worth(passed, case).reason
    was_polled = passed.gpu and passed.samples and passed.samples[-1].seconds > 2
    if was_polled and not any(sample.card_bytes for sample in passed.samples):
        return "NVML gave no memory for our processes, so a leak inside cuDNN would not show"
    return None


def _caveats(run: Run) -> list[str]:
    left_out: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    caveats = []
    groups = run.by_key()
    for key, attempts in groups.items():
        last, case = attempts[-1], run.cases[attempts[0].case]
        if last.excuse and not last.ran:
            if case.reported and last.excuse == "too-big":
                caveats.append(f"REPORTED SHAPE NOT RUN: {key}: {last.reason}")
            else:
                left_out[last.excuse, last.reason].append(key)
        elif case.expect and all(attempt.outcome == "passed" for attempt in attempts):
            caveats.append(f"no longer fails as expected ({case.expect}): {key}")
    for (excuse, reason), keys in left_out.items():
        if excuse == "not-installed":
            shapes = [key for key in keys if run.cases[groups[key][0].case].reported]
            among = f", among them the reported shapes {listed(shapes)}" if shapes else ""
            caveats.insert(0, f"SKIPPED {counted(len(keys), 'case')}: {reason}{among}")
        else:
            caveats.append(f"left out ({reason}): {listed(keys, 3)}")
    jobs = {id: case.training for id, case in run.cases.items() if not case.expect}
    if long := [id for id, j in jobs.items() if j and j.cudnn and j.model.seq_length > 65_535]:
        caveats.append(f"cuDNN takes at most 65,535 time steps in a call: {listed(long, 3)}")
    if run.unselected:
        caveats.append(f"not selected, as by -k or --lf: {counted(run.unselected, 'case')}")
    cut = [a.key for a in run.attempts if a.cut_short]
    if run.header.budget:
        cut += [k for k, own in groups.items() if own[-1].ran and len(own) < run.header.repeat]
    if cut:
        caveats.append(f"cut short by the time budget: {listed(cut)}")
    doubted = defaultdict(list)
    for attempt in run.attempts:
        if attempt.outcome == "passed" and (doubt := _doubt(attempt, run.cases[attempt.case])):
            doubted[doubt].append(attempt.key)
        for name in attempt.not_loaded if attempt.outcome == "passed" else []:
            doubted[f"{name} WAS NOT SEEN TO LOAD, so its release was not tested"].append(
                attempt.key
            )
    caveats += [f"{doubt}: {listed(keys, 3)}" for doubt, keys in doubted.items()]
    readings = [(attempt.key, attempt.gpu) for attempt in run.attempts if attempt.gpu]
    if blind := [key for key, gpu in readings if not gpu.xid_sources]:
        caveats.append(
            f"Xids were not watched in {counted(len(blind), 'attempt')}: "
            "neither NVML events nor the system's log were available"
        )
    if shared := [key for key, gpu in readings if gpu.other_processes]:
        caveats.append(f"other processes were on the card during {counted(len(shared), 'attempt')}")
    if hidden := [key for key, gpu in readings if gpu.other_processes is None]:
        caveats.append(
            f"other processes may have been on the card during {counted(len(hidden), 'attempt')}: "
            "NVML does not list them here"
        )
    return caveats + run.notes
