"""The one diagnosis, for failed attempts and for anyone's log."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import asdict

from repro.causes import causes
from repro.diagnosis.advice import usual_signature
from repro.diagnosis.clues import PATTERNS, Clues, read_clues
from repro.diagnosis.known_faults import Facts, messages
from repro.diagnosis.logtext import plain, printable
from repro.diagnosis.shapes import SHAPE_SIGN, Found, find_shape, last_logged_shape
from repro.diagnosis.signatures import (
    Confidence,
    LogSignature,
    all_at_once,
    any_of,
    compiled,
    signatures,
)
from repro.vocabulary import Cause

# Longer than any match, so that none is split between chunks.
_OVERLAP = 4096
_EVIDENCE_LINES = 3
# As Python's faulthandler, which is on in every attempt, and bash and dash report one.
_DEATH = compiled(
    rb"(?m)(?:Fatal Python error: |^[^\n]{1,200}: line \d+: +\d+ )"
    rb"(?:Segmentation fault|Aborted|Bus error|Illegal instruction|Floating.point exception)"
    rb"|^(?:Segmentation fault|Bus error|Illegal instruction|Aborted \(core dumped\))"
    rb"(?: \(core dumped\))?$"
)


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    confidence: Confidence
    evidence: list[str]
    shape: Found | None
    signature: LogSignature  # whose advice holds
    was_unknown: bool
    clues: Clues
    texts: frozenset[str]  # of known faults

    @property
    def calls(self) -> list[Facts]:
        """The one that the log shows, if any."""
        return [asdict(self.shape.shape) | {"through_cudnn": True}] if self.shape else []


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

    cause, chosen = _weigh([each for each in signatures() if each in scanner.found], at_least)
    evidence = dict.fromkeys(line for each in chosen for line in scanner.found[each])
    return Diagnosis(
        cause=cause,
        confidence=chosen[0].confidence if chosen else "low" if cause == "unknown" else "medium",
        evidence=list(evidence)[:_EVIDENCE_LINES],
        shape=scanner.shape,
        signature=chosen[0] if chosen else usual_signature(cause),
        was_unknown=bool(chosen) and all(each.was_unknown for each in chosen),
        clues=read_clues(scanner.groups),
        texts=frozenset(text for pattern, text in messages().items() if pattern in scanner.groups),
    )


def _weigh(found: list[LogSignature], at_least: Cause) -> tuple[Cause, list[LogSignature]]:
    rank = list(causes()).index
    cause = min([at_least, *(each.cause for each in found if not each.explains)], key=rank)
    direct = [each for each in found if each.cause == cause and not each.explains]
    verdict = {cause, *(each.name for each in direct)}
    behind = [e for e in found if verdict.intersection(e.explains) and rank(e.cause) < rank(cause)]
    best = min(behind, key=lambda each: rank(each.cause), default=None)
    return (best.cause, [best]) if best else (cause, direct)


def lines_showing(among: frozenset[Cause], output: bytes) -> list[bytes]:
    """Quick where there are none, so that it can keep up with a flood of output."""
    if not any_of(among).search(output.lower()):
        return []
    return [line.encode() for line in diagnose([output], among=among).evidence]


def crash_lines(output: bytes) -> list[bytes]:
    """Those that only a death prints, unlike a mere mention of a signal."""
    return [match[0] for match in itertools.islice(_DEATH.finditer(output), 3)]


class _Scanner:
    """One pass over a chunk says which patterns it holds. Only those are then looked for."""

    def __init__(self, among: Collection[Cause] | None) -> None:
        self._among = among
        self._others = (*itertools.chain(*PATTERNS.values()), *messages())
        self._all = (*(each.pattern for each in signatures()), *self._others, SHAPE_SIGN)
        self.found: dict[LogSignature, list[str]] = {}
        self.groups: dict[bytes, bytes] = {}  # the first match of each of the others
        self.shape: Found | None = None
        self._carried = b""

    def feed(self, chunk: bytes, last: bool = False) -> None:
        text = self._carried + chunk
        lower = text.lower()
        present = {self._all[number] for number in all_at_once(self._all).Match(lower) or ()}
        if SHAPE_SIGN in present:
            self.shape = last_logged_shape(lower) or self.shape or find_shape(lower)
        # What starts near the end waits for the next chunk, which may show it to be harmless.
        settled = len(text) if last else max(0, len(text) - _OVERLAP)
        if not last:
            settled = text.rfind(b"\n", max(0, settled - _OVERLAP), settled) + 1 or settled
        for signature in signatures():
            if signature.pattern in present:
                lower = self._look_for(signature, text, lower, settled)
        for pattern in present.intersection(self._others) - self.groups.keys():
            if match := compiled(pattern).search(lower):
                self.groups[pattern] = (*match.groups(), b"")[0]
        self._carried = text[settled:]

    def _look_for(self, signature: LogSignature, text: bytes, lower: bytes, settled: int) -> bytes:
        """Gives `lower` back, without what is harmless."""
        pattern = compiled(signature.pattern)
        wanted = signature.cause != "none" and signature.cause in (self._among or causes())
        if wanted and signature not in self.found:
            lines: dict[int, str] = {}  # by where the line ends
            for match in itertools.islice(pattern.finditer(lower), 3 * _EVIDENCE_LINES):
                if match.start() < settled:
                    end = text.find(b"\n", match.end() - 1)
                    lines.setdefault(end, _line_around(text, *match.span()))
            if lines:
                self.found[signature] = list(lines.values())
        if signature.harmless:
            return _blanked(lower, (match.span() for match in pattern.finditer(lower)))
        return lower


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
