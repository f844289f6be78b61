"""This host: whether it can run a case, and on which of its GPUs."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from repro.cases.case import Case
from repro.cases.memory import Need, need
from repro.common.wording import size
from repro.gpu.devices import free_bytes, lease, machine, probe
from repro.gpu.messages import Gpu
from repro.outcomes.vocabulary import Cause, causes
from repro.records.journal import Attempt, Excuse, Finding, Note, Problem, Watched
from repro.records.observed import Squeeze
from repro.runner.recorder import Recorder
from repro.runner.settings import RunnerSettings
from repro.stacks.doctor import examine, examine_machine, rules_out
from repro.stacks.environment import Environment
from repro.stacks.install import Install, Stacks

_CASES_TO_GIVE_UP = 2  # or one, where the doctor has found a fault


class BrokenInstalls:
    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._suspected: dict[Environment, Finding] = {}
        # By install and card model.
        self._failed: dict[tuple[Environment, str | None], set[str]] = defaultdict(set)
        self._settled: dict[tuple[Environment, str | None], Finding | None] = {}

    def suspect(self, install: Install, findings: Sequence[Finding]) -> None:
        """A card that it has no code for is never used, and so explains no failure on another."""
        faults = (f for f in findings if f.severity == "fault" and "CUDA_VISIBLE" not in f.fix)
        if fault := next(faults, None):
            self._suspected[install.environment] = fault

    def unusable(self, case: Case, gpu: Gpu) -> Finding | None:
        """Why the case's install cannot train on this card."""
        if not (install := self._stacks.install(case)):
            return None
        given_up = self._settled.get((install.environment, gpu.name))
        found = given_up or next(rules_out(install, [gpu], machine()), None)
        return found and found.about(install.environment.framework)

    def learn(self, case: Case, gpu: Gpu | None, attempt: Attempt) -> None:
        """An install that has once trained is never given up."""
        if not (gpu and (install := self._stacks.install(case))):
            return
        key, suspected = (install.environment, gpu.name), self._suspected.get(install.environment)
        if attempt.steps and attempt.outcome != "fallback":
            self._settled[key] = None
        in_install = causes()[attempt.cause].in_install
        if key in self._settled or attempt.steps or not (attempt.failed and attempt.fails_run):
            return
        if not (in_install or (suspected and attempt.cause in ("unknown", "native-crash"))):
            return
        self._failed[key].add(case.id)
        if suspected or len(self._failed[key]) >= _CASES_TO_GIVE_UP:
            cause = suspected.cause if suspected and not in_install else attempt.cause
            message = f"its first cases failed in the install ({cause}), so no more were tried"
            self._settled[key] = Finding(cause, message, "run `repro doctor`")


@dataclass(frozen=True)
class Placement:
    """Where a case runs, or why it does not."""

    gpu: Gpu | None = None
    refusal: str | None = None
    excuse: Excuse | None = None
    spawned: bool = False  # whatever the run's isolation
    others: tuple[Gpu, ...] = ()  # that it holds too
    cause: Cause = "none"  # of a refusal that lies in the install
    squeeze: Squeeze | None = None

    @property
    def gpus(self) -> list[Gpu]:
        return [self.gpu, *self.others] if self.gpu else []


class Host:
    def __init__(self, settings: RunnerSettings, recorder: Recorder) -> None:
        self.stacks = Stacks(settings.environments, settings.host)
        self._settings, self._recorder = settings, recorder
        self.broken = BrokenInstalls(self.stacks)
        self._probed: set[str] = set()
        self._examined: set[Environment] | None = None  # None until the machine itself is

    def examine(self, cases: Sequence[Case], watched: Watched | None = None) -> None:
        """Record what `repro doctor` finds in all that these cases use on a GPU, once."""
        findings: list[Finding] = []
        for case in [case for case in cases if case.tier == "gpu"]:
            if self._examined is None:
                self._examined = set()
                findings += examine_machine(machine())
            install = self.stacks.install(case, watched)
            if install and install.environment not in self._examined:
                self._examined.add(install.environment)
                found = examine(install, machine())
                self.broken.suspect(install, found)
                # A case that pins a release has chosen it, perhaps for its faults.
                findings += [each for each in found if each.severity == "fault" or not case.pins]
        host = self._settings.host
        for finding in findings:
            self._recorder.append(finding.about(host) if host else finding)

    @contextlib.contextmanager
    def lease(self, case: Case, card: str | None = None) -> Iterator[Placement]:
        """Waits for a working GPU, if the case needs one, and holds it. `card` is a UUID."""
        if (refused := self.refusal(case)) or case.tier == "cpu":
            yield refused or Placement()
            return
        if case.takes_every_gpu and card in (None, machine().usable[0].uuid):
            yield from self._lease_all()
            return
        fitting = [gpu for gpu in self._fitting(case) if card in (None, gpu.uuid)]
        fitting.sort(key=lambda gpu: 2 * (gpu.used_bytes or 0) > (gpu.memory_bytes or math.inf))
        refused = Placement(refusal="it does not fit that card", excuse="too-big")

        def candidates() -> list[Gpu]:
            retired = self._recorder.retired()
            return [gpu for gpu in fitting if gpu.uuid not in retired]

        while fitting:
            with lease(candidates) as gpu:
                if gpu is None:
                    yield Placement(refusal=self._recorder.retired()[fitting[0].uuid])
                    return
                if gpu.uuid not in self._probed and not self.probe(gpu):
                    continue
                if not (placed := self._placed(case, gpu)).refusal:
                    yield placed
                    return
                refused = placed
                fitting.remove(gpu)
        yield refused

    def _placed(self, case: Case, gpu: Gpu) -> Placement:
        """On a card whose lease is held, so that what is in use is not our own."""
        needed = need(case, gpu.memory_bytes or 0, gpu.capability)
        if not needed.estimate or (free := free_bytes(gpu)) is None or free >= needed.with_margin:
            return Placement(gpu)
        if free >= needed.estimate:
            return Placement(gpu, squeeze=Squeeze(needed.estimate, free, self._demands(case)))
        has = f"only {size(free)} of the card's {size(gpu.memory_bytes or 0)} are free"
        return self._too_big(case, needed, has)

    def _too_big(self, case: Case, needed: Need, has: str) -> Placement:
        reason = f"it needs an estimated {size(needed.estimate)} and {has}"
        return Placement(refusal=reason, excuse=None if self._demands(case) else "too-big")

    def _demands(self, case: Case) -> bool:
        return case.reported and self._settings.require_reported

    def _fitting(self, case: Case) -> list[Gpu]:
        """The cards that could run it if nothing else were on them."""
        return [
            gpu
            for gpu in machine().usable
            if need(case, gpu.memory_bytes or 0, gpu.capability).estimate
            <= (gpu.memory_bytes or math.inf)
            and not self.broken.unusable(case, gpu)
        ]

    def _lease_all(self) -> Iterator[Placement]:
        """In one order, so that two who want them all never wait for each other."""
        gpus = machine().usable
        with contextlib.ExitStack() as held:
            for gpu in sorted(gpus, key=lambda each: each.uuid):
                held.enter_context(lease([gpu].copy))
                if gpu.uuid not in self._probed:
                    self.probe(gpu)
            retired = self._recorder.retired()
            refusal = next((retired[gpu.uuid] for gpu in gpus if gpu.uuid in retired), None)
            yield Placement(refusal=refusal) if refusal else Placement(gpus[0], others=(*gpus[1:],))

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

    def refusal(self, case: Case) -> Placement | None:
        if case.unsupported:
            return Placement(refusal=case.unsupported, excuse="unsupported")
        if unaffected := self.stacks.environments.why_unaffected(case):
            return Placement(refusal=unaffected, excuse="unsupported")
        install = self.stacks.install(case)
        if install and install.absence:
            demanded = self._demands(case) or case.framework in self._settings.required
            return Placement(refusal=install.absence, excuse=None if demanded else "not-installed")
        if install and install.wrong_release:
            return Placement(refusal=install.wrong_release)
        if case.tier == "cpu":
            return None
        if not (gpus := machine().usable):
            return Placement(refusal=machine().why_no_gpu)
        if self._fitting(case):
            return None
        findings = [self.broken.unusable(case, gpu) for gpu in gpus]
        newest = max(gpus, key=lambda gpu: gpu.capability or ())
        if all(findings) and (found := findings[gpus.index(newest)]):
            return Placement(refusal=found.message, cause=found.cause)
        usable = [gpu for gpu, finding in zip(gpus, findings, strict=True) if not finding]
        largest = max(usable, key=lambda gpu: gpu.memory_bytes or 0)
        has = f"the card has {size(largest.memory_bytes or 0)}"
        return self._too_big(case, need(case, largest.memory_bytes or 0, largest.capability), has)
