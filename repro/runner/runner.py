"""Make one attempt, and journal it before and after."""

import contextlib
import re
import secrets
import time

from msgspec.structs import replace

from repro.cases.case import Case, Command
from repro.diagnosis.diagnose import diagnose
from repro.gpu.devices import Gpu
from repro.gpu.monitor import Monitor
from repro.isolation.progress import CommandProgress, Progress
from repro.isolation.supervisor import Ending, supervise
from repro.records import Attempt, Checkpoint, Ended, Note, Started
from repro.runner.host import Host, Recorder, Seat
from repro.runner.judge import judge
from repro.runner.launcher import Launcher
from repro.runner.settings import RunnerSettings, command_line

_SAVE_INTERVAL = 0.2
_GPU_FAULTS = {
    *("gpu-lost", "hardware", "device-assert"),
    *("watchdog", "illegal-access", "launch-failure"),
}
# Beside any other cause, an Xid is a second failure, which no known one excuses.
_CAUSES_WITH_XIDS = _GPU_FAULTS | {"native-crash", "unknown"}


class Runner:
    def __init__(self, settings: RunnerSettings, recorder: Recorder) -> None:
        self.host = Host(settings, recorder)
        self._settings, self._recorder = settings, recorder
        self._noted: set[str] = set()
        self._launcher = Launcher(settings, self._note)

    def attempt(self, case: Case, seat: Seat, budget: float | None = None) -> Attempt:
        """`budget` is the seconds after which it should stop, however far it has got."""
        name = (
            re.sub(r"[^A-Za-z0-9.]+", "-", case.id)[:120].strip("-.") + "-" + secrets.token_hex(4)
        )
        rerun = self._settings.rerun
        attempt = Attempt(
            id=name,
            case=case.id,
            host=self._settings.host if self._settings.every_host else None,
            outcome="lost",
            started=time.time(),
            stack=self.host.stacks.stack(case, seat.gpu),
            rerun=command_line([*rerun, "-m", case.tier, f"--case={case.id}"]) if rerun else None,
        )
        refusal = seat.refusal or (seat.gpu and self._recorder.retired().get(seat.gpu.uuid))
        if refusal:
            attempt = replace(attempt, outcome="not-run", reason=refusal, excuse=seat.excuse)
            self._recorder.append(Ended(attempt))
            return attempt

        attempt = replace(attempt, log=f"logs/{name}.log")
        self._recorder.append(Started(attempt))
        attempt, ending = self._run(attempt, case, seat.gpu, budget)
        attempt = self._excused(attempt, case)
        self._recorder.append(Ended(attempt))
        if seat.gpu and ending.survived:
            self.host.retire(seat.gpu, f"a process of {case.id} survived SIGKILL")
        elif seat.gpu and attempt.failed:
            self.host.probe(seat.gpu)
        return attempt

    def close(self) -> None:
        self._launcher.close()

    def _run(
        self, attempt: Attempt, case: Case, gpu: Gpu | None, budget: float | None
    ) -> tuple[Attempt, Ending]:
        limits, is_command = case.limits, isinstance(case.job, Command)
        # A worker stops by itself when its time is up. A command has to be ended.
        cut_off = is_command and budget is not None and budget < limits.total
        if cut_off and budget is not None:
            limits = replace(limits, total=budget)
        with contextlib.ExitStack() as stack:
            monitor = gpu and Monitor(gpu, self._settings.kernel_log)
            if monitor:
                stack.callback(monitor.close)
            if isinstance(case.job, Command):
                progress: Progress = CommandProgress(case.job.progress)
            else:
                progress = Progress(monitor.used_bytes) if monitor else Progress()
            began = saved = time.monotonic()

            def save() -> None:
                state = Checkpoint(progress.steps, progress.phase, round(saved - began, 2))
                self._recorder.save(attempt.id, state, progress.output.unsaved())

            def tick() -> None:
                nonlocal saved
                if monitor:
                    monitor.kernel_log.poll()
                if time.monotonic() - saved >= _SAVE_INTERVAL:
                    saved = time.monotonic()
                    save()

            stack.callback(save)
            try:
                process, isolation = self._launcher.launch(case, gpu, budget, progress)
            except OSError as error:
                progress.output.add(f"error: cannot start it: {error}\n".encode())
                ending = Ending(127)
            else:
                attempt = replace(attempt, isolation=isolation)
                ending = supervise(process, progress, limits, tick)
            attempt = replace(attempt, seconds=round(time.monotonic() - began, 3))
        killed_at = ending.timeout.at if ending.timeout else None
        readings = monitor.readings(killed_at) if monitor else None
        attempt = judge(attempt, case, progress, ending, readings, budget is not None, cut_off)
        if attempt.failed:
            progress.output.add(_last_line(attempt))
            save()
        elif attempt.ran:
            self._note_survived_fault(case, progress.output.kept())
        return attempt, ending

    def _note_survived_fault(self, case: Case, output: bytes) -> None:
        """A program can catch a CUDA error and still exit 0."""
        cause = diagnose([output]).cause
        if cause in _GPU_FAULTS | {"cudnn-execution", "cudnn-internal"}:
            self._note(f"{case.id} PASSED, BUT its output shows {cause}: read its log")

    def _excused(self, attempt: Attempt, case: Case) -> Attempt:
        if not attempt.failed or attempt.outcome == "lost":
            return attempt
        if attempt.gpu and attempt.gpu.xids and attempt.cause not in _CAUSES_WITH_XIDS:
            return attempt
        if case.expect and case.expect.matches(attempt.signature):
            return replace(attempt, excuse="expected")
        if attempt.signature in self._settings.baseline.get(attempt.key, []):
            return replace(attempt, excuse="baseline")
        return attempt

    def _note(self, message: str) -> None:
        if message not in self._noted:
            self._noted.add(message)
            self._recorder.append(Note(message))


def _last_line(attempt: Attempt) -> bytes:
    """A silent crash leaves a log that, passed on by itself, would look healthy."""
    facts = [attempt.outcome, attempt.ending]
    facts += [f"Xid {xid}" for xid in attempt.gpu.xids] if attempt.gpu else []
    return f"\nfailed attempt: {', '.join(filter(None, facts))}\n".encode()
