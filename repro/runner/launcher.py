"""Start a case's process: forked from a preloaded parent, or spawned."""

import os
from collections.abc import Callable

import msgspec

from repro.cases.case import Case, Command, Training
from repro.diagnosis.environment import interpreter_for
from repro.gpu.devices import Gpu
from repro.isolation.forking import CannotForkError, Parents
from repro.isolation.process import Process, spawn
from repro.isolation.progress import Progress
from repro.runner.settings import RunnerSettings
from repro.shipped import WORKER
from repro.wording import GIB


class Launcher:
    def __init__(self, settings: RunnerSettings, note: Callable[[str], None]) -> None:
        self._settings, self._note = settings, note
        self._parents = Parents(settings.core_dumps)

    def launch(
        self, case: Case, gpu: Gpu | None, budget: float | None, progress: Progress
    ) -> tuple[Process, str]:
        """The process, and the isolation that it got."""
        env, job, dumps = environment(case, gpu), case.job, self._settings.core_dumps
        if isinstance(job, Command):
            process = spawn(
                job.arguments, env, folder=job.folder, has_events=False, core_dumps=dumps
            )
            return process, "spawn"
        python = interpreter_for(job.framework, self._settings.pythons)
        encoded = msgspec.json.encode(worker_job(case, gpu, budget)).decode()
        if self._settings.isolation == "fork":
            patience = min(case.limits.startup or case.limits.total, case.limits.total)
            try:
                process, printed = self._parents.fork(python, job.framework, env, encoded, patience)
            except (CannotForkError, OSError) as error:
                self._note(f"{job.framework} attempts were spawned, not forked: {error}")
            else:
                progress.output.add(printed)
                return process, "fork"
        return spawn([python, str(WORKER), "attempt", encoded], env, core_dumps=dumps), "spawn"

    def close(self) -> None:
        self._parents.close()


def environment(case: Case, gpu: Gpu | None) -> dict[str, str]:
    env = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    if case.framework == "tensorflow":
        env["KERAS_BACKEND"] = "tensorflow"  # whatever the user's keras.json says
    # It differs for every test, and would give each its own preloaded parent.
    env.pop("PYTEST_CURRENT_TEST", None)
    return env | case.env | {"CUDA_VISIBLE_DEVICES": gpu.uuid if gpu else "-1"}


def worker_job(
    case: Case, gpu: Gpu | None = None, budget: float | None = None
) -> dict[str, object]:
    job, card = case.job, gpu.memory_bytes if gpu else None
    assert isinstance(job, Training)
    share = job.memory_fraction
    # A card that is smaller than the limit is its own limit.
    if job.memory_limit_gib and card and job.memory_limit_gib * GIB < card:
        share = job.memory_limit_gib * GIB / card
    extra = {"tier": case.tier, "limits": case.limits, "budget": budget}
    extra |= {"memory_share": share, "card_bytes": card}
    encoded: dict[str, object] = msgspec.to_builtins(msgspec.structs.asdict(job) | extra)
    return encoded
