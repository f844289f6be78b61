"""Find the run to continue, and make sure that it is still the same run."""

import time
from pathlib import Path

from repro.analysis.worth import on_stacks, stack_differences
from repro.common.errors import InputError
from repro.runner.settings import Request
from repro.stacks.install import Stacks
from repro.store.finding import find
from repro.store.run import Run, load_shard

_ONE_NIGHT = 12 * 3600


def unfinished_run(results: Path, shard: tuple[int, int] | None, label: str | None) -> Run | None:
    """The latest run, if it has something left: cases to run, or a failure to report.

    Any other run is over, and its passes are not tonight's. The exception is a shard that the
    scheduler starts again: a second run of it would split its job array in two.
    """
    found = find(results)
    headers = {folder: found.headers[folder] for shards in found.runs for folder in shards}
    own = [folder for folder, header in headers.items() if header.shard == shard]
    if not own or headers[own[-1]].label != label:
        return None
    if not shard and found.void_after(own[-1]):
        return None
    run = load_shard(own[-1])
    unrun = any(attempt.fails_run and not attempt.ran for attempt in run.attempts)
    unreported = not run.closed and any(attempt.fails_run for attempt in run.attempts)
    requeued = shard and label and time.time() - run.header.started < _ONE_NIGHT
    return run if unrun or unreported or requeued else None


def require_same(run: Run, request: Request) -> None:
    then, now = run.header, request.header
    offered = {case.id: case for case in request.cases}
    same_cases = all(
        id in offered
        and case.has_job_of(offered[id])
        and case.skips_check == offered[id].skips_check
        for id, case in run.cases.items()
    )
    options = [(each.case_count, each.repeat, bool(each.budget)) for each in (then, now)]
    if not same_cases or options[0] != options[1]:
        raise InputError(
            f"--resume: {run.name} ran other cases (matrix {then.matrix}, repeat {then.repeat}); "
            "give the options that it was started with"
        )
    stacks = Stacks(request.settings.environments)
    for attempt in (attempt for attempt in run.attempts if attempt.ran):
        # An attempt that never ended has the stack that was known at its start.
        watched = attempt.watched if attempt.stack.framework else None
        possible = stacks.possible(run.cases[attempt.case], watched)
        if not on_stacks([attempt], possible):
            changes = "; ".join(stack_differences([attempt.stack], possible[:1]))
            raise InputError(
                f"--resume: the stack has changed ({changes or 'its program'}); start a new run"
            )
