"""The worker's end of the pipe for events. Standard output stays the program's own."""

from __future__ import annotations

import json
import os
import sys

from .protocol import CHANNEL_VARIABLE, Event


class Channel:
    def __init__(self, path: str | None = None) -> None:
        """By default, the pipe that this process inherited, which its own children will not."""
        if path:
            self._pipe = os.open(path, os.O_WRONLY)
            return
        self._pipe = int(os.environ.pop(CHANNEL_VARIABLE))
        if sys.platform == "win32":
            import msvcrt

            self._pipe = msvcrt.open_osfhandle(self._pipe, os.O_WRONLY)
        os.set_inheritable(self._pipe, False)

    def send(self, event: Event) -> None:
        self.write(as_line(event))

    def send_json(self, kind: type, fields: str) -> None:
        self.write(f"{kind.__name__} {fields}\n".encode())

    def write(self, line: bytes) -> None:
        os.write(self._pipe, line)

    def identity(self) -> tuple[int, int]:
        """It changes if a program closes the pipe, and opens a file under its number."""
        status = os.fstat(self._pipe)
        return status.st_dev, status.st_ino


def as_line(event: Event) -> bytes:
    return f"{type(event).__name__} {json.dumps(event, default=vars)}\n".encode()
