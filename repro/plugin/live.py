"""Show long attempts' progress on a terminal, after the cursor, without disturbing pytest."""

import contextlib
import os
import threading

from repro.cases.case import Case
from repro.records import Checkpoint
from repro.wording import duration

_QUIET_SECONDS = 2.0
# Wrapping off, save the cursor, write, clear the rest, restore the cursor, wrapping on.
_OVERLAY = "\x1b[?7l\x1b7{}\x1b[K\x1b8\x1b[?7h"


class LiveLine:
    def __init__(self) -> None:
        # pytest redirects standard output while a test runs.
        capable = os.isatty(1) and os.environ.get("TERM") != "dumb"
        self._terminal = os.dup(1) if capable else None
        self._mutex = threading.Lock()
        self._cases: dict[str, Case] = {}
        self._texts: dict[str, str] = {}

    def start(self, attempt_id: str, case: Case) -> None:
        self._cases[attempt_id] = case

    def update(self, attempt_id: str, state: Checkpoint) -> None:
        case = self._cases.get(attempt_id)
        if self._terminal is not None and case and state.seconds >= _QUIET_SECONDS:
            steps = f" {state.steps:,}/{case.steps:,}" if case.steps else ""
            with self._mutex:
                self._texts[attempt_id] = (
                    f" [{state.phase}{steps}, {duration(round(state.seconds))}: {case.id}]"
                )
                self._draw()

    def end(self, attempt_id: str) -> None:
        self._cases.pop(attempt_id, None)
        with self._mutex:
            if self._texts.pop(attempt_id, None):
                self._draw()

    def close(self) -> None:
        for attempt_id in list(self._texts):
            self.end(attempt_id)
        if self._terminal is not None:
            os.close(self._terminal)
            self._terminal = None

    def _draw(self) -> None:
        if self._terminal is not None:
            with contextlib.suppress(OSError):  # a closed terminal is no reason to stop
                os.write(self._terminal, _OVERLAY.format("".join(self._texts.values())).encode())
