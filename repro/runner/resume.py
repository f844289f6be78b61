"""Find the run to continue, and make sure that it is still the same run."""

from pathlib import Path

from repro.analysis.compare import stack_differences
from repro.errors import InputError
from repro.gpu.devices import machine
from repro.runner.settings import Request
from repro.stacks.environment import Environments
from repro.stacks.stack import Stacks
from repro.store.finding import find_runs
from repro.store.reader import read_header
from repro.store.run import Run, load_shard


def run_to_resume(results: Path, request: Request) -> Run:
    folders = [folder for shards in find_runs(results) for folder in shards]
    now = request.header
    folders = [f for f in folders if (header := read_header(f)) and header.shard == now.shard]
    if not folders:
        raise InputError(f"--resume: there is no run to continue in {results}")
    run = load_shard(folders[-1])
    then = run.header
    if (then.digest, then.repeat, bool(then.budget)) != (now.digest, now.repeat, bool(now.budget)):
        raise InputError(
            f"--resume: {run.name} ran other cases (matrix {then.matrix}, repeat {then.repeat}); "
            "give the options that it was started with"
        )
    stacks = Stacks(Environments(request.settings.pythons))
    for attempt in run.attempts:
        if attempt.ran:
            old, case = attempt.stack, run.cases[attempt.case]
            gpus = machine().usable if case.tier == "gpu" else []
            # A card may have been swapped for its like, but not for another model.
            gpu = next((gpu for gpu in gpus if gpu.name == old.gpu), gpus[0] if gpus else None)
            if changes := stack_differences([old], [stacks.stack(case, gpu)]):
                raise InputError(
                    f"--resume: the stack has changed ({'; '.join(changes)}); start a new run"
                )
    return run
