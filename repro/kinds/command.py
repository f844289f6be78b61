"""The user's own program."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from repro.cases.case import Case, Command
from repro.isolation.progress import Progress, Told
from repro.kinds.kind import Program, Ruling, shortfall
from repro.records import Attempt


@dataclass
class CommandKind:
    case: Case
    job: Command
    stops_itself: bool = False

    def start(self, stop_after: float | None) -> Program:
        return Program(self.job.arguments, self.job.folder)

    def progress(self, card_bytes: Callable[[], int | None]) -> Progress:
        return CommandProgress(self.job.progress)

    def completion(self, told: Told, may_stop_early: bool) -> Ruling:
        short = shortfall(told.steps, self.job.steps)
        return Ruling("incomplete", f"it exited {short}") if short else Ruling("passed")

    def memory_needed(self, card_bytes: int, capability: tuple[int, int] | None) -> int:
        return 0

    def doubt_about(self, passed: Attempt) -> str | None:
        silent = self.job.progress is not None and not passed.steps
        return "passed, but the progress pattern counted no step" if silent else None


class CommandProgress(Progress):
    """Steps from the output, by a pattern. Without one, any output is progress."""

    def __init__(self, pattern: str | None) -> None:
        super().__init__()
        self._pattern = pattern and re.compile(pattern, re.MULTILINE)
        self._open_line = b""
        if not pattern:
            self.told.phase = "training"

    def take_output(self, data: bytes) -> None:
        self.output.add(data)
        if not self._pattern:
            self.beats += 1
            return
        # The open line is searched now and again later: progress bars never end theirs.
        text = (self._open_line + data).replace(b"\r", b"\n")
        self._open_line = text[text.rfind(b"\n") + 1 :][-1024:]
        matches = self._pattern.finditer(text.decode(errors="replace"))
        numbers = [re.sub("[,_]", "", match[1] or "") for match in matches]
        steps = [int(number) for number in numbers if number.isdecimal() and len(number) < 19]
        if steps and (set(steps) != {self.told.steps} or not self.under_way):
            self.told.phase, self.told.steps = "training", steps[-1]
            self.beats += 1
