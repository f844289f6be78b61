"""What a process has told us so far: a worker through events, a command through its output."""

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any

from repro.isolation.output import Output
from repro.vocabulary import Phase

_MAX_LINE = 2**16


class Progress:
    """Reader threads feed it; the supervisor only reads it."""

    def __init__(self, card_bytes: Callable[[], int | None] = lambda: None) -> None:
        self.output = Output()
        self.facts: dict[str, Any] = {}
        self.samples: list[list[Any]] = []
        self.beats = 0  # rises at every sign of progress
        self._card_bytes = card_bytes
        self._unread = b""

    @property
    def phase(self) -> Phase:
        phase: Phase = self.facts.get("phase", "startup")
        return phase

    @property
    def steps(self) -> int:
        return int(self.facts.get("step", 0))

    @property
    def under_way(self) -> bool:
        """Start-up lasts through the first step, which loads libraries and traces graphs."""
        return self.steps > 0 or self.phase == "exit"

    def take_output(self, data: bytes) -> None:
        self.output.add(data)

    def take_events(self, data: bytes) -> None:
        *lines, rest = (self._unread + data).split(b"\n")
        self._unread = rest[-_MAX_LINE:]
        for line in filter(bytes.strip, lines):
            event = None
            with contextlib.suppress(ValueError):
                event = json.loads(line)
            if not isinstance(event, dict):  # printed before the worker took the pipe over
                self.output.add(line + b"\n")
                continue
            if "sample" in event:
                self.samples.append([*event.pop("sample"), self._card_bytes()])
            self.facts.update(event)
            self.beats += 1


class CommandProgress(Progress):
    def __init__(self, pattern: str | None) -> None:
        super().__init__()
        self._pattern = pattern and re.compile(pattern, re.MULTILINE)
        if not pattern:
            self.facts["phase"] = "training"

    @property
    def under_way(self) -> bool:
        return self.phase != "startup"

    def take_output(self, data: bytes) -> None:
        self.output.add(data)
        if not self._pattern:
            self.beats += 1
            return
        # The open line is searched now and again later: progress bars never end theirs.
        text = (self._unread + data).replace(b"\r", b"\n")
        self._unread = text[text.rfind(b"\n") + 1 :][-1024:]
        matches = self._pattern.finditer(text.decode(errors="replace"))
        numbers = [re.sub("[,_]", "", match[1] or "") for match in matches]
        steps = [int(number) for number in numbers if number.isdecimal() and len(number) < 19]
        if steps and (set(steps) != {self.steps} or not self.under_way):
            self.facts.update(phase="training", step=steps[-1])
            self.beats += 1
