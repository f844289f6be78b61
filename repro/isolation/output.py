"""Keep the head and the tail of any amount of output."""

import threading

HEAD_BYTES = TAIL_BYTES = 2**19


class Output:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._head, self._tail = bytearray(), bytearray()
        self._total = self._saved = 0

    def add(self, data: bytes) -> None:
        with self._lock:
            room = HEAD_BYTES - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            del self._tail[:-TAIL_BYTES]
            self._total += len(data)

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
            self._saved = self._total
            return offset, self._kept()[offset:]

    def _kept(self) -> bytes:
        dropped = self._total - len(self._head) - len(self._tail)
        gap = f"\n[repro: {dropped:,} bytes left out]\n".encode() if dropped else b""
        return bytes(self._head + gap + self._tail)
