"""Pass a program's output on as it comes, without its secrets."""

import contextlib
from collections.abc import Sequence
from typing import BinaryIO

from repro.cases.variables import starred
from repro.common.wording import inert

_MOST_HELD = 2**16


class Echo:
    def __init__(self, stream: BinaryIO, secrets: Sequence[str] = ()) -> None:
        self._stream, self._is_terminal = stream, stream.isatty()
        # Latin-1 keeps every byte.
        self._secrets = [each.encode().decode("latin-1") for each in secrets if len(each) > 3]
        self._held = ""

    def __call__(self, data: bytes) -> None:
        text = self._held + data.decode("latin-1")
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        # A terminal must show a progress bar at once. A log can wait for the end of its line.
        end = len(text) if self._is_terminal or len(text) - end > _MOST_HELD else end
        self._held = text[end:]
        self._write(text[:end])

    def finish(self) -> None:
        """End an open line, so that what follows starts on its own."""
        self._write(f"{self._held}\n")
        self._held = ""

    def _write(self, text: str) -> None:
        text = starred(text, self._secrets)
        if not self._is_terminal:
            text = "\r".join(map(inert, text.split("\r")))
        with contextlib.suppress(OSError):  # a reader that has gone is no reason to stop watching
            self._stream.write(text.encode("latin-1"))
            self._stream.flush()
