"""The worker's end of the pipe for events. Standard output stays the program's own."""

from __future__ import annotations

import json
import os
import sys

from .protocol import CHANNEL_VARIABLE, Event


class Channel:
    def __init__(self) -> None:
        self._pipe = int(os.environ.pop(CHANNEL_VARIABLE))
        if sys.platform == "win32":
            import msvcrt

            self._pipe = msvcrt.open_osfhandle(self._pipe, os.O_WRONLY)
        os.set_inheritable(self._pipe, False)

    def send(self, event: Event) -> None:
        self.send_json(type(event), json.dumps(event, default=vars))

    def send_json(self, kind: type, fields: str) -> None:
        os.write(self._pipe, f"{kind.__name__} {fields}\n".encode())
