"""What a process has shown so far. Reader threads feed it, and the supervisor only reads it."""

import copy
import dataclasses
import json
import re
import threading
from collections.abc import Callable, Iterable
from functools import lru_cache

import msgspec

from repro.cases.variables import starred
from repro.records.journal import Sample
from repro.records.observed import Told
from repro.worker import protocol
from repro.worker.protocol import Stopped

SCRIPTS = "scripts"
HEAD_BYTES = TAIL_BYTES = 2**19
_LONGEST_MESSAGE = 1024
_MOST_RESCUED = 10
_SHORTEST_SECRET = 4  # hiding every "1" would garble the log, and give the secret away
_MAX_LINE = 2**20
_QUOTING = (b"InCell", b"CellFailed", b"Stopped", b"Unchecked")  # events that quote a program
_ORIGIN = re.compile(rb"(\d{1,20}) (\d{1,20}) ")


class Output:
    def __init__(self) -> None:
        # Given output that is about to be left out, it returns the lines that must not be.
        self.rescue: Callable[[bytes], Iterable[bytes]] = lambda _: ()
        self.echo: Callable[[bytes], None] = lambda _: None
        self._lock = threading.Lock()
        self._head, self._tail = bytearray(), bytearray()
        self._total = self._saved = 0
        self._last_dropped = b""
        self._rescued: dict[bytes, None] = {}
        self.secrets: list[str] = []  # in Latin-1, which keeps every byte

    def hide(self, secrets: Iterable[str]) -> None:
        """Have these overwritten with stars wherever they are printed."""
        self.secrets = [
            each.encode().decode("latin-1") for each in secrets if len(each) >= _SHORTEST_SECRET
        ]

    def add(self, data: bytes) -> None:
        self.echo(data)
        with self._lock:
            room = HEAD_BYTES - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            self._total += len(data)
            if (excess := len(self._tail) - TAIL_BYTES) > 0:
                self._drop(excess)

    def _drop(self, count: int) -> None:
        before = self._last_dropped or bytes(self._head[-_LONGEST_MESSAGE:])
        if len(self._rescued) < _MOST_RESCUED:
            around = before + self._tail[: count + _LONGEST_MESSAGE]
            self._rescued |= dict.fromkeys(self.rescue(around))
        self._last_dropped = (before + self._tail[:count])[-_LONGEST_MESSAGE:]
        del self._tail[:count]

    def kept(self) -> bytes:
        with self._lock:
            return self._kept()

    def unsaved(self) -> tuple[int, bytes] | None:
        """The offset from which the kept output has changed since the last call, and the rest."""
        with self._lock:
            if self._saved == self._total:
                return None
            intact = self._total <= HEAD_BYTES + TAIL_BYTES
            offset = self._saved if intact else min(self._saved, HEAD_BYTES)
            # The start of a secret may have been saved before its end showed what it was.
            offset = max(0, offset - max([_LONGEST_MESSAGE, *map(len, self.secrets)]))
            self._saved = self._total
            return offset, self._kept()[offset:]

    def _kept(self) -> bytes:
        gap = b""
        if dropped := self._total - len(self._head) - len(self._tail):
            among = ", among them:" if self._rescued else ""
            notice = f"[repro: {dropped:,} bytes left out{among}]".encode()
            gap = b"\n".join([b"", notice, *self._rescued, b""])
        return self.starred(bytes(self._head + gap + self._tail))

    def starred(self, data: bytes) -> bytes:
        return starred(data.decode("latin-1"), self.secrets).encode("latin-1")


class Progress:
    """By itself it keeps the output and validates the events. Subclasses read steps from them."""

    def __init__(self, event_types: Iterable[type] = ()) -> None:
        self._event_types = {kind.__name__: kind for kind in event_types}
        self._decode = lru_cache(maxsize=256)(self._decoded)  # a watched program repeats itself
        self.output, self.told = Output(), Told()
        self.scripts: dict[str, str] = {}  # not yet saved, by their paths in the run's folder
        self.beats = 0  # rises at every sign of progress
        self.holds_it_up = False  # a backlog of its output is being read, so it may be waiting
        self.origin = 0, 0  # the process and thread of the last event that named them
        self._unread_event = b""

    @property
    def under_way(self) -> bool:
        """Whether start-up is over, so that the stall limit applies."""
        return self.told.phase != "startup"

    def snapshot(self) -> Told:
        return copy.deepcopy(self.told)

    def locate_hang(self, told: Told) -> None:
        """Add to a snapshot where it is stuck. This may end its processes."""

    def look(self, last: bool) -> None:
        """Called now and then while the process runs, and once when all that it said is read."""

    def take_output(self, data: bytes) -> None:
        self.output.add(data)

    def take_events(self, data: bytes) -> None:
        """A line that is no valid event counts for nothing, and goes to the log."""
        *lines, rest = (self._unread_event + data).split(b"\n")
        self._unread_event = rest[-_MAX_LINE:]
        for line in lines:
            if origin := _ORIGIN.match(line):
                self.origin, line = (int(origin[1]), int(origin[2])), line[origin.end() :]
            try:
                event = self._decode(line)
            except (ValueError, KeyError):
                self.output.add(b"\n[repro: not an event] " + line[:1000] + b"\n")
            else:
                self.take_event(event)

    def _decoded(self, line: bytes) -> object:
        text = self.output.starred(line) if line.startswith(_QUOTING) else line
        name, fields = text.decode().split(" ", 1)
        # Not msgspec's own parser, which refuses a loss of NaN.
        return msgspec.convert(json.loads(fields), self._event_types[name])

    def take_event(self, event: object) -> None:
        """Called with each valid event."""


class WorkerProgress(Progress):
    def __init__(self, card_bytes: Callable[[], int | None] = lambda: None, name: str = "") -> None:
        """`card_bytes` gives what the attempt holds of the card. `name` begins a script's name."""
        super().__init__(protocol.Event.__subclasses__())
        self._card_bytes, self._name = card_bytes, name

    def _stored(self, broken: protocol.Broken, number: str) -> protocol.Broken:
        if not broken.script:
            return broken
        path = f"{SCRIPTS}/{self._name}-{number}.py"
        self.scripts[path] = broken.script
        return dataclasses.replace(broken, script=path)

    @property
    def under_way(self) -> bool:
        """Start-up lasts through the first step, which loads libraries and traces graphs."""
        return self.told.steps > 0 or self.told.phase == "exit"

    def take_event(self, event: object) -> None:
        told = self.told
        match event:
            case protocol.Entered(phase):
                told.phase = phase
            case protocol.Stepped(step):
                told.steps = step
            case protocol.Sampled(step, seconds, host_bytes, device_bytes):
                told.steps = step
                told.samples.append(
                    Sample(step, seconds, host_bytes, device_bytes, self._card_bytes())
                )
            case protocol.Proved(proof, first_loss):
                told.proof, told.first_loss = proof, first_loss
            case protocol.Broken():  # it stands, whatever then becomes of the worker
                told.broken.append(self._stored(event, str(len(told.broken) + 1)))
                told.stopped = told.stopped or Stopped("wrong-result", str(event), told.phase)
            case protocol.Trying(broken):
                told.trying = self._stored(broken, "last")
            case protocol.Stopped():
                told.stopped = told.stopped or event
            case protocol.Finished(last_loss, errors, confirmed):
                told.confirmed_steps, told.trying = confirmed, None
                told.finished, told.last_loss, told.errors = True, last_loss, errors
        self.beats += 1
