"""This host: its environments, its stack, and which of its GPUs a case gets."""

import contextlib
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from msgspec.structs import replace

from repro.cases.case import Case, Training
from repro.cases.memory import estimate, held_back
from repro.diagnosis.doctor import examine, examine_machine
from repro.diagnosis.environment import Environment, interpreter_for, survey
from repro.gpu.devices import Gpu, machine, probe
from repro.gpu.leases import lease
from repro.records import Checkpoint, Excuse, Note, Problem, Record, Stack
from repro.runner.settings import RunnerSettings
from repro.wording import size


class Recorder(Protocol):
    """A journal, here or at the other end of an xdist channel."""

    def append(self, record: Record) -> None: ...

    def save(
        self, attempt_id: str, state: Checkpoint, output: tuple[int, bytes] | None
    ) -> None: ...

    def retired(self) -> dict[str, str]: ...


@dataclass(frozen=True)
class Seat:
    """Where a case runs, or why it does not."""

    gpu: Gpu | None = None
    refusal: str | None = None
    excuse: Excuse | None = None


class Stacks:
    """Surveys each environment once."""

    def __init__(self, settings: RunnerSettings) -> None:
        self._settings = settings
        self._surveyed: dict[object, Environment] = {}

    def environment(self, case: Case) -> Environment | None:
        if not case.framework:
            return None
        # Only these can change which libraries load.
        env = {k: v for k, v in case.env.items() if k.endswith(("PATH", "PRELOAD"))}
        key = (case.framework, case.tier, frozenset(env.items()))
        if key not in self._surveyed:
            python = interpreter_for(case.framework, self._settings.pythons)
            self._surveyed[key] = survey(case.framework, python, deep=case.tier == "gpu", env=env)
        return self._surveyed[key]

    def stack(self, case: Case, gpu: Gpu | None) -> Stack:
        stack = Stack(
            host=self._settings.host or platform.node(),
            python=platform.python_version(),
            os=f"{platform.system()} {platform.release()}",
        )
        if gpu:
            stack = replace(stack, gpu_uuid=gpu.uuid, gpu=gpu.name, driver=machine().driver)
        if not (found := self.environment(case)):
            return stack
        return replace(
            stack,
            cuda=found.cuda_version,
            cudnn=found.cudnn_version,
            framework=found.framework_version and f"{found.framework} {found.framework_version}",
            keras=found.packages.get("keras") if found.framework == "tensorflow" else None,
            python=found.python,
        )


class Host:
    def __init__(self, settings: RunnerSettings, recorder: Recorder) -> None:
        self.stacks = Stacks(settings)
        self._settings, self._recorder = settings, recorder
        self._probed: set[str] = set()

    def examine(self, cases: list[Case]) -> None:
        """Do `repro doctor`'s checks for what these cases use, and record the findings."""
        on_gpu = {case.framework: case for case in reversed(cases) if case.tier == "gpu"}
        findings = list(examine_machine(machine())) if on_gpu else []
        for environment in filter(None, map(self.stacks.environment, on_gpu.values())):
            findings += examine(environment, machine())
        for finding in findings:
            host = self._settings.host
            self._recorder.append(finding.about(host) if host else finding)

    @contextlib.contextmanager
    def seat(self, case: Case) -> Iterator[Seat]:
        if (refused := self._refusal(case)) or case.tier == "cpu":
            yield refused or Seat()
            return
        fitting = [gpu for gpu in machine().usable if _fits(case, gpu)]
        while True:
            with lease(
                lambda: [g for g in fitting if g.uuid not in self._recorder.retired()]
            ) as gpu:
                if gpu is None:
                    yield Seat(refusal=self._recorder.retired()[fitting[0].uuid])
                    return
                if gpu.uuid in self._probed or self.probe(gpu):
                    yield Seat(gpu)
                    return

    def probe(self, gpu: Gpu) -> bool:
        """Whether the GPU works. If not, it is out of the run."""
        self._probed.add(gpu.uuid)
        health = probe(gpu)
        if health.fault:
            self.retire(gpu, health.fault)
        elif health.busy:
            message = f"GPU {gpu.index} was full or held by another program ({health.busy})"
            self._recorder.append(Note(message))
        return not health.fault

    def retire(self, gpu: Gpu, why: str) -> None:
        message = f"GPU {gpu.index} ({gpu.name}, {gpu.uuid}) is out of the run: {why}"
        self._recorder.append(Problem(message, gpu.uuid))

    def _refusal(self, case: Case) -> Seat | None:
        if case.unsupported:
            return Seat(refusal=case.unsupported, excuse="unsupported")
        demanded = case.reported and self._settings.require_reported
        found = self.stacks.environment(case)
        if found and not found.installed:
            demanded |= case.framework in self._settings.required
            reason = f"{case.framework} is not installed in {found.interpreter}"
            return Seat(refusal=reason, excuse=None if demanded else "not-installed")
        if case.tier == "cpu":
            return None
        if not (gpus := machine().usable):
            return Seat(refusal=machine().why_no_gpu)
        if not any(_fits(case, gpu) for gpu in gpus):
            largest = max(gpus, key=lambda gpu: gpu.memory_bytes or 0)
            needs, has = size(_needs(case, largest)), size(largest.memory_bytes or 0)
            reason = f"it needs an estimated {needs} and the card has {has}"
            return Seat(refusal=reason, excuse=None if demanded else "too-big")
        if isinstance(case.job, Training) and case.job.limits_memory:
            unknown = not all(gpu.memory_bytes for gpu in gpus)
            reason = "neither NVML nor CUDA gives the card's size, which a memory limit needs"
            return Seat(refusal=reason, excuse="unsupported") if unknown else None
        return None


def _needs(case: Case, gpu: Gpu) -> int:
    """Zero for a command, and for a case that limits its memory on purpose."""
    job = case.job
    if not isinstance(job, Training) or job.limits_memory:
        return 0
    unusable = held_back(job.framework, gpu.memory_bytes or 0, gpu.capability)
    return estimate(job.model, job.framework, job.precision).total + unusable


def _fits(case: Case, gpu: Gpu) -> bool:
    return gpu.memory_bytes is None or _needs(case, gpu) <= gpu.memory_bytes
