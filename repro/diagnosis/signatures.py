"""Load signatures.toml and causes.toml, and compile the patterns."""

import re
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
import re2

from repro.vocabulary import Cause

Confidence = Literal["high", "medium", "low"]
_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]])+\]|\(\?:|\{[\d,]+\}|.", re.S)


class LogSignature(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    source: str
    cause: Cause = "none"
    confidence: Confidence = "high"
    harmless: bool = False
    explains: tuple[Cause, ...] = ()
    text: tuple[str, ...] = ()
    cudnn_status: tuple[int, ...] = ()
    cuda_error: tuple[int, ...] = ()
    xid: tuple[int, ...] = ()
    ntstatus: tuple[int, ...] = ()

    @property
    def pattern(self) -> bytes:
        codes = [f"0x{code:08x}|{code}|{code - 2**32}" for code in self.ntstatus]
        numbered = {
            r"cudnn[ _]?(?:status|error|failure)(?:_t)?(?: code)?[\s:=(]+": self.cudnn_status,
            r"cuda (?:runtime |driver )?(?:error|failure)(?: code)?[\s:=(]+": self.cuda_error,
            r"xid(?:\s*\([^)]*\))?[\s:]+": self.xid,
            r"(?:^|[^\w.])": codes,
        }
        patterns = [_wrappable(text) for text in self.text] + [
            rf"{_wrappable(prefix)}(?:{'|'.join(map(str, numbers))})(?:[^\w.-]|\.\D|$)"
            for prefix, numbers in numbered.items()
            if numbers
        ]
        return "|".join(patterns).encode()


def _wrappable(pattern: str) -> str:
    """Let a terminal or an editor have broken the line anywhere."""
    wrapped, previous = [], "|"
    for token in _TOKEN.findall(pattern):
        inside_word = _is_literal(token) and previous not in ("|", "(?:", " ")
        if inside_word or (token == "(?:" and _is_literal(previous)):
            wrapped.append(r"(?:[ \t]*\n[ \t]*)?")
        wrapped.append(r"(?:\s+)" if token == " " else token)
        previous = token
    return "".join(wrapped)


def _is_literal(token: str) -> bool:
    return len(token) == 1 and (token.isalnum() or token in "_-:/,=")


@cache
def signatures() -> list[tuple[LogSignature, Any]]:
    data = Path(__file__).with_name("signatures.toml").read_bytes()
    loaded = msgspec.toml.decode(data, type=dict[str, list[LogSignature]])["signatures"]
    return [(signature, _compiled(signature.pattern)) for signature in loaded]


@cache
def any_of(causes: frozenset[Cause]) -> Any:
    """One pattern for all the signatures of these causes."""
    return _compiled(b"|".join(each.pattern for each, _ in signatures() if each.cause in causes))


def _compiled(pattern: bytes) -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # logs hold any bytes
    options.max_mem = 32 * 2**20
    return re2.compile(pattern, options)
