"""Keep the head and the tail of any amount of output."""

import threading
from collections.abc import Callable, Iterable

HEAD_BYTES = TAIL_BYTES = 2**19
_LONGEST_MESSAGE = 1024
_MOST_RESCUED = 10
_SHORTEST_SECRET = 4  # hiding every "1" would garble the log, and give the secret away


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
        self._secrets: list[bytes] = []

    def hide(self, secrets: Iterable[str]) -> None:
        """Have these overwritten with stars wherever they are printed."""
        self._secrets = [each.encode() for each in secrets if len(each) >= _SHORTEST_SECRET]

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
            offset = max(0, offset - max(map(len, self._secrets), default=0))
            self._saved = self._total
            return offset, self._kept()[offset:]

    def _kept(self) -> bytes:
        gap = b""
        if dropped := self._total - len(self._head) - len(self._tail):
            among = ", among them:" if self._rescued else ""
            notice = f"[repro: {dropped:,} bytes left out{among}]".encode()
            gap = b"\n".join([b"", notice, *self._rescued, b""])
        kept = bytes(self._head + gap + self._tail)
        for secret in self._secrets:
            kept = kept.replace(secret, b"*" * len(secret))
        return kept
