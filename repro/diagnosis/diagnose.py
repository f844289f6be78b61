"""The one diagnosis, for failed attempts and for anyone's log."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from repro.causes import causes
from repro.diagnosis.logtext import plain, printable
from repro.diagnosis.shapes import Found, find_shape, last_logged_shape
from repro.diagnosis.signatures import Confidence, LogSignature, any_of, signatures
from repro.vocabulary import Cause

# Longer than any match, so that none is split between chunks.
_OVERLAP = 4096
_EVIDENCE_LINES = 3


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    confidence: Confidence
    evidence: list[str]
    shape: Found | None


def diagnose(
    output: Iterable[bytes],
    ending: str | None = None,
    xids: Sequence[int] = (),
    at_least: Cause = "none",
    among: Collection[Cause] | None = None,
) -> Diagnosis:
    """The likeliest root cause, or the likeliest of `among`.

    `at_least` is what is known without the log: that it failed, or that it fell back.
    """
    scanner = _Scanner(among)
    for chunk in output:
        scanner.feed(plain(chunk))
    facts = [f"Xid {xid}" for xid in xids]
    if ending:
        facts.append(f"ended by {ending}")
    scanner.feed("\n".join(["", *facts, ""]).encode(), last=True)

    rank = list(causes()).index
    found = sorted(scanner.found, key=lambda signature: rank(signature.cause))
    cause = min([at_least, *(each.cause for each in found if not each.explains)], key=rank)
    chosen = [each for each in found if cause in each.explains and rank(each.cause) < rank(cause)]
    chosen = chosen[:1] or [each for each in found if each.cause == cause and not each.explains]
    if not chosen:
        return Diagnosis(cause, "low" if cause == "unknown" else "medium", [], scanner.shape)
    evidence = list(dict.fromkeys(line for each in chosen for line in scanner.found[each]))
    best = chosen[0]
    return Diagnosis(best.cause, best.confidence, evidence[:_EVIDENCE_LINES], scanner.shape)


def lines_showing(among: frozenset[Cause], output: bytes) -> list[bytes]:
    """Quick where there are none, so that it can keep up with a flood of output."""
    if not any_of(among).search(output.lower()):
        return []
    return [line.encode() for line in diagnose([output], among=among).evidence]


class _Scanner:
    def __init__(self, among: Collection[Cause] | None) -> None:
        self._signatures = [
            (signature, pattern)
            for signature, pattern in signatures()
            if among is None or signature.harmless or signature.cause in among
        ]
        self.found: dict[LogSignature, list[str]] = {}
        self.shape: Found | None = None
        self._carried = b""

    def feed(self, chunk: bytes, last: bool = False) -> None:
        text = self._carried + chunk
        lower = text.lower()
        self.shape = last_logged_shape(lower) or self.shape or find_shape(lower)
        # What starts near the end waits for the next chunk, which may show it to be harmless.
        settled = len(text) if last else max(0, len(text) - _OVERLAP)
        if not last:
            settled = text.rfind(b"\n", max(0, settled - _OVERLAP), settled) + 1 or settled
        for signature, pattern in self._signatures:
            if signature.harmless:
                lower = _blanked(lower, (match.span() for match in pattern.finditer(lower)))
            elif signature not in self.found:
                lines: dict[int, str] = {}  # by where the line ends
                for match in itertools.islice(pattern.finditer(lower), 3 * _EVIDENCE_LINES):
                    if match.start() < settled:
                        end = text.find(b"\n", match.end() - 1)
                        lines.setdefault(end, _line_around(text, *match.span()))
                if lines:
                    self.found[signature] = list(lines.values())
        self._carried = text[settled:]


def _blanked(text: bytes, spans: Iterable[tuple[int, int]]) -> bytes:
    """Blank each span, and what precedes it on its line: TensorFlow logs some as errors."""
    blanked = bytearray(text)
    for start, end in spans:
        start = max(text.rfind(b"\n", max(0, start - 200), start) + 1, start - 200)
        blanked[start:end] = b" " * (end - start)
    return bytes(blanked)


def _line_around(text: bytes, start: int, end: int) -> str:
    matched = text[start:end]
    start, end = end - len(matched.lstrip()), start + len(matched.rstrip())
    before = text[max(0, start - 160) : start].rpartition(b"\n")[2]
    after = text[end : end + 160].partition(b"\n")[0]
    return printable(b" ".join((before + text[start:end] + after).split()))
