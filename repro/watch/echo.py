"""Pass a program's output on as it comes."""

import contextlib
import re
from typing import BinaryIO

from repro.common.wording import inert

# An open line that might still become a command to a CI system.
_UNDECIDED = re.compile(r"(?:(?<![^\r\n])[^\S\r\n]*:?|#+\w{0,20})\Z")
_MOST_HELD = 4096


class Echo:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._is_terminal = stream, stream.isatty()
        self._held, self._at_line_start = "", True

    def __call__(self, data: bytes) -> None:
        self._write(data if self._is_terminal else self._made_inert(data))

    def _made_inert(self, data: bytes) -> bytes:
        # Latin-1 keeps every byte. The dot stands for the part of the line that has gone already.
        lead = "" if self._at_line_start else "."
        text = lead + self._held + data.decode("latin-1")
        undecided = _UNDECIDED.search(text, max(len(lead), len(text) - _MOST_HELD))
        settled, self._held = (text[: undecided.start()], undecided[0]) if undecided else (text, "")
        self._at_line_start = settled[-1:] in ("", "\n", "\r")
        return "\r".join(map(inert, settled.split("\r")))[len(lead) :].encode("latin-1")

    def finish(self) -> None:
        """End an open line, so that what follows starts on its own."""
        self._write(self._held.encode("latin-1") + b"\n")
        self._held, self._at_line_start = "", True

    def _write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # a reader that has gone is no reason to stop watching
            self._stream.write(data)
            self._stream.flush()
