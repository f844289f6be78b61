"""Tell the supervisor things: one JSON object a line, on what was standard output."""

from __future__ import annotations

import json
import os


class Events:
    def __init__(self) -> None:
        # From here on, whatever the framework prints goes to standard error.
        self._descriptor = os.dup(1)
        os.dup2(2, 1)
        os.write(self._descriptor, b"\n")  # end any line that start-up code left open

    def send(self, **facts: object) -> None:
        os.write(self._descriptor, json.dumps(facts).encode() + b"\n")
