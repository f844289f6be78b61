"""Count a program's steps in its output."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import regex

from repro.isolation.progress import Progress
from repro.worker.protocol import Loaded

_LONGEST_OPEN_LINE = 2**16
_PATIENCE = 0.05  # seconds for one search
_UNEVEN = 4


@dataclass(frozen=True)
class _Counter:
    """Steps, from a number that may start again with each epoch."""

    before: int = 0  # in earlier epochs
    first: int | None = None  # this epoch's lowest and highest
    last: int = 0

    @property
    def steps(self) -> int:
        """A number that fell and has not risen again may be anything, such as "best step 2"."""
        return self.before + (self.last if self.last != self.first or not self.before else 0)

    def after_all(self, numbers: list[int]) -> "_Counter":
        if numbers[4:] and numbers == sorted(numbers):
            numbers = [numbers[0], numbers[-1]]  # after the first, rising ones start no epoch
        return reduce(_Counter.after, numbers, self)

    def after(self, number: int) -> "_Counter":
        if self.first is None:
            return _Counter(self.before, number, number)
        if number > self.last // 2 or number == self.last:  # a small fall is another rank's line
            return _Counter(self.before, self.first, max(number, self.last))
        # A number that never rose was no count of steps, as in Keras's "Epoch 2/3".
        counted = self.last if self.last > self.first else 0
        return _Counter(self.before + counted, number, number)


class _Cadence:
    """The steps that were seen to be made: each rise that is like the one before or after it.

    So a number that is only mentioned counts as little as the one from which a program resumes.
    """

    def __init__(self) -> None:
        self.steps = self._number = self._rise = self._doubted = 0

    def take(self, number: int) -> None:
        rise, before = number - self._number, self._rise
        if rise <= 0:
            if number <= self._number // 2:  # a smaller fall is another rank's line
                self._number = self._rise = self._doubted = number
            return
        is_steady = rise <= _UNEVEN * before
        self.steps += rise * is_steady + self._doubted * (is_steady and before <= _UNEVEN * rise)
        self._number, self._rise, self._doubted = number, rise, rise * (not is_steady)


class CommandProgress(Progress):
    """Steps from the output, by a pattern. Without one, any output is progress."""

    def __init__(self, pattern: str | None, event_types: Iterable[type] = ()) -> None:
        super().__init__([Loaded, *event_types])
        self._pattern = regex.compile(pattern, regex.MULTILINE) if pattern else None
        self._is_anchored = bool(regex.search(r"\\[AZz]|\(\?<?[=!]", pattern or ""))
        self._counter, self._open_line = _Counter(), b""
        self._latest: int | None = None
        self._cadence = _Cadence()
        if not pattern:
            self.told.phase = "training"

    def take_event(self, event: object) -> None:
        if isinstance(event, Loaded):
            before = self.told.loaded or {}
            more = {
                name: sorted({*before.get(name, []), *new}) for name, new in event.files.items()
            }
            self.told.loaded = before | more

    def take_output(self, data: bytes) -> None:
        self.output.add(data)
        if not self._pattern:
            self.beats += 1
            return
        lines, _, rest = (self._open_line + data).replace(b"\r", b"\n").rpartition(b"\n")
        if len(rest) > _LONGEST_OPEN_LINE:
            done, _, rest = rest.rpartition(b" ")
            lines += b"\n" + done
        self._open_line = rest[-_LONGEST_OPEN_LINE:]
        closed = self._numbers(lines)
        self._counter = self._counter.after_all(closed)
        # A progress bar never ends its line. That counts for now, and is read again later.
        still_open = self._numbers(self._open_line)
        if (numbers := closed + still_open) and set(numbers) != {self._latest}:
            self._latest, self.told.phase = numbers[-1], "training"
            self.beats += 1
        self.told.steps = self._counter.after_all(still_open).steps
        for number in closed:
            self._cadence.take(number)
        self.told.counted_steps = self._cadence.steps or min(1, self.told.steps)

    def _numbers(self, lines: bytes) -> list[int]:
        """As if line by line, which is too slow for a flood unless it makes a difference."""
        text = lines.decode(errors="replace")
        matches = None if self._is_anchored else self._search(text)
        if matches is None or "\n" in "".join(map(regex.Match.group, matches)):
            matches = [match for line in text.split("\n") for match in self._search(line) or []]
        numbers = [(match[1] or "").replace(",", "").replace("_", "") for match in matches]
        return [int(number) for number in numbers if number.isdecimal() and len(number) < 19]

    def _search(self, text: str) -> "list[regex.Match[str]] | None":
        """Unlike `re`, this can be given up, so that the supervisor's timers and signals go on."""
        assert self._pattern
        try:
            return list(self._pattern.finditer(text, timeout=_PATIENCE))
        except TimeoutError:
            return None
