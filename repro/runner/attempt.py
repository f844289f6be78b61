"""One attempt: start it, forked or spawned, keep its state on disk, and observe how it ends."""

import contextlib
import math
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from repro.cases.case import Case, Command
from repro.cases.variables import in_arguments, inherited, revealed, secrets_in
from repro.common.paths import WORKER
from repro.diagnosis.diagnose import crash_lines, lines_showing
from repro.gpu.devices import machine
from repro.gpu.messages import Gpu
from repro.gpu.monitor import Monitors
from repro.isolation.forking import CannotForkError, Parents
from repro.isolation.process import Process
from repro.isolation.progress import Output, Progress, WorkerProgress
from repro.isolation.spawning import spawn
from repro.isolation.steps import CommandProgress
from repro.isolation.supervisor import Ending, supervise
from repro.outcomes.vocabulary import fatal_causes
from repro.records.journal import Attempt, Checkpoint
from repro.records.observed import CutOff, End, Exited, Lost, Observed, TimedOut
from repro.runner.recorder import Recorder
from repro.runner.schedule import OUT_OF_TIME, Allowance
from repro.runner.settings import Isolation, RunnerSettings
from repro.stacks.environment import Environment
from repro.watch.own_tests import with_hook
from repro.watch.progress import WatchedProgress
from repro.worker.protocol import UNWATCHED_VARIABLE, Order

Launch = Callable[[Case, float | None, Sequence[Gpu], Output], tuple[Process, Isolation]]

_THREAD_COUNTS = ["OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"]
_SAVE_INTERVAL = 0.2
_NOT_SAVED = dict.fromkeys(
    ["chains", "differences", "unchecked", "snapshots"], ()
)  # for their size


class Launcher:
    def __init__(self, settings: RunnerSettings, note: Callable[[str], None]) -> None:
        self._settings, self._note = settings, note
        self._environments = settings.environments
        self._parents = Parents(settings.core_dumps)

    def launch(
        self,
        case: Case,
        stop_after: float | None,
        gpus: Sequence[Gpu],
        output: Output,
        spawned: bool,
        hook: Mapping[str, str] = {},
        environment: Environment | None = None,
    ) -> tuple[Process, Isolation]:
        """`output` gets what the framework printed as it was preloaded.

        `hook` has the variables for a watched program's. `environment` replaces the case's own.
        """
        overlay = environment.overlay if environment else self._environments.overlay(case)
        environment, dumps = environment or self._environments.of(case), self._settings.core_dumps
        env = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
        # It differs for every test, and would give each its own preloaded parent.
        env.pop("PYTEST_CURRENT_TEST", None)
        env = {name: value for name, value in env.items() if not name.startswith("PYTEST_XDIST")}
        env.update(environment.variables if environment else ())
        env |= revealed(case.env, os.environ)
        if not (case.takes_every_gpu and gpus and list(gpus) == machine().usable):
            env["CUDA_VISIBLE_DEVICES"] = gpus[0].uuid if gpus else "-1"
        if overlay:
            env = overlay.applied(env)
        if isinstance(job := case.job, Command):
            if overlay and not job.watch:  # the hook says which files it loads
                env[UNWATCHED_VARIABLE] = "1"
            env |= hook
            hooked = job.watch or bool(overlay)
            env = with_hook(env) if hooked else env
            return spawn(
                job.arguments, env, folder=job.folder, has_events=hooked, core_dumps=dumps
            ), "spawn"
        assert environment
        python, framework = environment.interpreter, environment.framework
        if case.tier == "cpu" and _workers() > 1:  # or each would take every core, and they fight
            share = max(1, _cores() // _workers())
            env = dict.fromkeys(_THREAD_COUNTS, str(share)) | env
        order = msgspec.json.encode(
            Order(job, stop_after, self._settings.witness, self._settings.chased)
        ).decode()
        if self._settings.isolation == "fork" and not spawned:
            patience = min(case.limits.startup or case.limits.total, case.limits.total)
            try:
                process, printed = self._parents.fork(python, framework, env, order, patience)
            except (CannotForkError, OSError) as error:
                self._note(f"{framework} attempts were spawned, not forked: {error}")
            else:
                output.add(printed)
                return process, "fork"
        return spawn([python, str(WORKER), "attempt", order], env, core_dumps=dumps), "spawn"

    def close(self) -> None:
        self._parents.close()


def secrets_of(case: Case) -> list[str]:
    given = in_arguments(case.job.arguments) if isinstance(case.job, Command) else {}
    return secrets_in(inherited(os.environ) | revealed(case.env, os.environ) | given)


def _workers() -> int:
    return int(os.environ.get("PYTEST_XDIST_WORKER_COUNT") or 1)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class RunningAttempt:
    def __init__(
        self,
        attempt_id: str,
        case: Case,
        gpus: list[Gpu],
        recorder: Recorder | None,
        kernel_log: str,
    ) -> None:
        self.isolation: Isolation | None = None
        self._id, self._case, self._gpus, self._recorder = attempt_id, case, gpus, recorder
        self._monitor = monitor = Monitors(gpus, kernel_log) if gpus else None
        used = monitor.used_bytes if monitor else lambda: None
        self._progress: Progress = WorkerProgress(used, attempt_id)
        if isinstance(job := case.job, Command):
            self._progress = (WatchedProgress if job.watch else CommandProgress)(job.progress)
        output = self._progress.output
        fatal = fatal_causes(case.tier)
        output.rescue = lambda dropped: lines_showing(fatal, dropped) + crash_lines(dropped)
        output.hide(secrets_of(case))
        self._began = self._saved = time.monotonic()
        self._decided = Checkpoint()  # how it ended, from the moment that is known
        self._undisturbed_until = time.time()  # a later Xid may come from our own kill

    def observe(
        self, launch: Launch, allowance: Allowance, echo: Callable[[bytes], None]
    ) -> Observed:
        """Run it to its end. Whatever happens, its last state is saved and nothing is left."""
        progress, monitor = self._progress, self._monitor
        progress.output.echo = echo
        with contextlib.ExitStack() as finally_:
            finally_.callback(self._save)
            if monitor:
                finally_.callback(monitor.close)
            ending = self._supervise(launch, allowance)
            seconds = round(time.monotonic() - self._began, 3)
        progress.output.echo = lambda _: None
        timeout = ending.timeout
        return Observed(
            end=_end(ending, allowance),
            told=timeout.told if timeout else progress.told,
            output=progress.output.kept(),
            evidence=timeout.output if timeout else None,
            seconds=seconds,
            gpu=monitor.readings(timeout.at if timeout else None) if monitor else None,
            survived=ending.survived,
            may_stop_early=allowance.stop_after is not None,
        )

    def end_log(self, failed: Attempt) -> None:
        """Say how it failed. A silent crash leaves a log that would otherwise look healthy."""
        facts = [failed.outcome, failed.ending]
        facts += [f"Xid {xid}" for xid in failed.gpu.xids] if failed.gpu else []
        facts += (failed.gpu and failed.gpu.events) or []
        self.log(f"\nfailed attempt: {', '.join(filter(None, facts))}\n".encode())

    def log(self, more: bytes) -> None:
        self._progress.output.add(more)
        self._save()

    def _supervise(self, launch: Launch, allowance: Allowance) -> Ending:
        output = self._progress.output
        try:
            process, self.isolation = launch(self._case, allowance.stop_after, self._gpus, output)
        except OSError as error:
            output.add(f"error: cannot start it: {error}\n".encode())
            return Ending(127)
        decide = partial(self._decide, allowance)
        return supervise(process, self._progress, allowance.limits, self._tick, decide)

    def _decide(self, allowance: Allowance, ending: Ending) -> None:
        end, timeout = _end(ending, allowance), ending.timeout
        if isinstance(end, TimedOut) and timeout:
            self._decided = Checkpoint(timed_out=(end.limit, end.seconds, len(timeout.output)))
        elif isinstance(end, Exited):
            self._decided, self._undisturbed_until = Checkpoint(exit_code=end.code), math.inf
        self._save()

    def _tick(self) -> None:
        if self._monitor:
            self._monitor.poll()
        self._undisturbed_until = time.time()
        if time.monotonic() - self._saved >= _SAVE_INTERVAL:
            self._save()

    def _save(self) -> None:
        self._saved, told = time.monotonic(), self._progress.told
        if not self._recorder:
            return
        gpu = self._monitor.readings(self._undisturbed_until) if self._monitor else None
        state = replace(
            self._decided,
            steps=told.steps,
            phase=told.phase,
            seconds=round(self._saved - self._began, 2),
            trouble=replace(gpu, other_processes=None) if gpu and gpu.trouble else None,
            stopped=told.stopped,
            broken=told.broken[:3],
            trying=told.trying,
            watched=told.watched
            and replace(told.watched, in_flight=told.watched.in_flight[-4:], **_NOT_SAVED),
        )
        while self._progress.scripts:
            self._recorder.store(*self._progress.scripts.popitem())
        self._recorder.save(self._id, state, self._progress.output.unsaved())


def _end(ending: Ending, allowance: Allowance) -> End:
    if not ending.timeout:
        killed = Lost("the process that watched it was killed")
        return killed if ending.code is None else Exited(ending.code)
    limit = ending.timeout.limit
    if limit == "total" and allowance.cuts_off:
        return CutOff(OUT_OF_TIME)
    return TimedOut(limit, getattr(allowance.limits, limit), ending.stopped_by)
