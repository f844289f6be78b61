"""A trial on real attempts: of a case, of a program, or of a program's fatal call."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from repro.analysis.worth import Bearing, bearing
from repro.cases.case import Case
from repro.common.errors import InstallError, NothingToRunError
from repro.outcomes.vocabulary import Signature
from repro.records.journal import ANOTHER_COPY, Attempt
from repro.report.triage import setting
from repro.runner.replay import Replay, UnhealthyCardError
from repro.search.triage.changes import Variant
from repro.search.triage.trial import Arm, Trial
from repro.store.state import Experiment, Subject, Unchanged

_OF_AN_INSTALL = ("missing-library", "driver-mismatch", "unsupported-gpu", "unknown")


class Series:
    def __init__(
        self,
        on: Subject,
        case: Case,
        chased: Signature,
        variants: Sequence[Sequence[Variant]],
        card: str | None,
        needs_download: Callable[[Case], bool],
    ) -> None:
        self.on, self.case, self._chased = on, case, chased
        self._variants, self._card = variants, card
        arms = [
            Arm(1 + len(rest), waits=first.change.key == "with" and needs_download(first.case))
            for first, *rest in variants
        ]
        for arm, (first, *_) in zip(arms, variants, strict=True):
            arm.weight = sum(map(len, variants)) if first.is_fix else 1  # so it needs fewer passes
        self.trial = Trial(arms, tests=sum(arm.values * arm.weight for arm in arms))
        self.not_tried: dict[int, str] = {}
        self.attempts: dict[str, list[Attempt]] = defaultdict(list)  # by case
        self._told: set[int] = set()

    @property
    def downloads(self) -> list[str]:
        return [self._variant(n).value for n, arm in enumerate(self.trial.arms) if arm.waits]

    def allow_download(self, pin: str, why_not: str | None) -> None:
        for number, arm in enumerate(self.trial.arms):
            if arm.waits and self._variant(number).value == pin:
                arm.waits = bool(why_not)
                self.not_tried |= {number: f"{pin}: {why_not}"} if why_not else {}

    def run(
        self,
        replay: Replay,
        first: int,
        say: Callable[[str], None],
        found: Callable[[Experiment], None],
    ) -> None:
        """`found` gets each change that stops the failure, as soon as that is sure."""
        told = self._told

        def announce() -> None:
            for number, arm in enumerate(self.trial.arms):
                if arm.verdict and number not in told:
                    told.add(number)
                    verdict = "not tried" if number in self.not_tried else arm.verdict
                    variant = self._variant(number)
                    key = variant.value if variant.change.key == "with" else variant.change.key
                    say(f"[{len(told)}/{len(self._variants)}] {key}: {verdict}")
                    if verdict == "stops":
                        found(self._experiment(number))
                    if verdict == "stops" and variant.is_fix:
                        self._spare_costlier_than(variant)

        def unchanged() -> Bearing:
            announce()
            attempt = replay.attempt(self.case, self._chased, self._card)
            self.attempts[self.case.id].append(attempt)
            if len(self.attempts[self.case.id]) % 10 == 0:
                counts = self.unchanged()
                say(f"unchanged: {counts.failures} of {counts.attempts} failed")
            return bearing(attempt, self.case, self._chased)

        def changed(number: int) -> tuple[Bearing, float]:
            announce()
            return ("none", 0) if number in self.not_tried else self._changed(number, replay)

        self.trial.run(unchanged, changed, first)
        announce()

    def _spare_costlier_than(self, fix: Variant) -> None:
        for number, arm in enumerate(self.trial.arms):
            if not arm.verdict and self._variant(number).change.drawback >= fix.change.drawback:
                arm.verdict, arm.waits = "unclear", False
                self.not_tried[number] = f"changes that would cost more than {fix.value}"
                self._told.add(number)

    def _variant(self, number: int) -> Variant:
        return self._variants[number][self.trial.arms[number].value]

    def _changed(self, number: int, replay: Replay) -> tuple[Bearing, float]:
        variant, chased = self._variant(number), self._chased
        case, key = variant.case, variant.change.key
        card = variant.card or (self._card if case.tier == "gpu" else None)
        try:
            attempt = replay.attempt(case, chased, card, variant.spawned)
        except UnhealthyCardError:
            raise
        except (NothingToRunError, InstallError) as error:
            self.not_tried[number] = f"{key}: {error}"
            return "none", 0
        if key == "cudnn" and any(call.cudnn for call in attempt.calls):
            self.not_tried[number] = "cudnn: the program turned it on again"
            return "none", 0
        name = str(variant.value).partition("==")[0]
        wrong = attempt.loaded.get(name, None if attempt.failed else ANOTHER_COPY) == ANOTHER_COPY
        if key == "with" and wrong:
            self.not_tried[number] = f"{variant.value}: that is not what the program loaded"
            return "none", 0
        if _never_trained(attempt, self.attempts[self.case.id]):
            why = attempt.reason or next(iter(attempt.evidence), attempt.outcome)
            self.not_tried[number] = f"{setting(key, variant.value)}: it never trained ({why})"
            return "none", 0
        self.attempts[case.id].append(attempt)
        if key == "framework" and chased.cause != "unknown":  # each has its own way to die of it
            chased = Signature(cause=chased.cause)
        elif chased.phase in ("startup", "training") and attempt.phase in ("startup", "training"):
            chased = replace(chased, phase=None)  # a change may move it into the first step, or out
        return bearing(attempt, case, chased), self._worth(attempt, variant)

    def _worth(self, attempt: Attempt, variant: Variant) -> float:
        """A fault in training may need work to strike, and a smaller attempt does less."""
        unchanged = self.attempts[self.case.id]
        if not any(each.failed and each.phase == "training" for each in unchanged):
            return 1.0
        usual = statistics.mean(each.steps + each.failed for each in unchanged)
        return min(1.0, variant.share * (attempt.steps + 1) / usual)

    def unchanged(self) -> Unchanged:
        own = self.attempts[self.case.id]
        failures = sum(bearing(each, self.case, self._chased) == "shows" for each in own)
        return Unchanged(
            on=self.on,
            case=self.case.id,
            attempts=len(own),
            passes=sum(not each.failed for each in own),
            failures=failures,
        )

    def experiments(self) -> list[Experiment]:
        numbers = range(len(self._variants)) if self.trial.reproduced else []
        return [self._experiment(number) for number in numbers if number not in self.not_tried]

    def _experiment(self, number: int) -> Experiment:
        arm, variant = self.trial.arms[number], self._variant(number)
        own = self.attempts[variant.case.id]
        pace, usual = _pace(own), _pace(self.attempts[self.case.id])
        # Smaller batches and shorter pieces take more steps for the same data.
        data = variant.share if variant.change.key in ("batch_size", "seq_length") else 1
        return Experiment(
            change=variant.change.key,
            value=variant.value,
            on=self.on,
            verdict=arm.verdict or "unclear",
            attempts=len(own),
            passes=arm.passes,
            failures=len(own) - arm.passes,
            chance=arm.chance if len(own) == arm.passes else None,
            failure=own[-1].signature if arm.verdict == "other-failure" else None,
            step_seconds=pace if self.case.training else None,
            slowdown=pace / data / usual if pace and usual else None,
        )


def _never_trained(attempt: Attempt, unchanged: Sequence[Attempt]) -> bool:
    """It stopped short of where the failure is, for want of a GPU or of an install."""
    if not attempt.failed or attempt.phase != "startup":
        return False
    at_start_up = any(each.failed and each.phase == "startup" for each in unchanged)
    return not at_start_up and (attempt.outcome == "fallback" or attempt.cause in _OF_AN_INSTALL)


def _pace(attempts: Sequence[Attempt]) -> float | None:
    """Seconds per step, after the first. A program gives no samples, so its passes are timed."""
    paces = []
    for each in attempts:
        if len(each.samples) > 2:
            first, last = each.samples[1], each.samples[-1]
            paces.append(
                each.step_seconds or (last.seconds - first.seconds) / (last.step - first.step)
            )
        elif each.steps and not (each.failed or each.proof):
            paces.append(each.seconds / each.steps)
    return statistics.median(paces) if paces else None
