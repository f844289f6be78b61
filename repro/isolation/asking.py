"""Run a helper that answers in events, and that may crash or hang."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec.structs import replace

from repro.isolation.progress import Progress
from repro.isolation.spawning import spawn
from repro.isolation.supervisor import NO_LIMITS, Ending, supervise

T = TypeVar("T")


@dataclass(frozen=True)
class Reply(Generic[T]):
    answer: T | None  # the last that it gave
    ending: Ending
    output: bytes


def ask(kind: type[T], command: Sequence[str], env: Mapping[str, str], seconds: float) -> Reply[T]:
    answers: list[T] = []

    class Answers(Progress):
        def take_event(self, event: object) -> None:
            assert isinstance(event, kind)
            answers.append(event)

    progress = Answers([kind])
    ending = supervise(spawn(command, env), progress, replace(NO_LIMITS, total=seconds))
    return Reply(answers[-1] if answers else None, ending, progress.output.kept())
