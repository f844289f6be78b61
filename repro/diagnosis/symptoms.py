"""Load symptoms.toml, and compile the patterns."""

import re
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
import re2

from repro.outcomes.vocabulary import Cause

Confidence = Literal["high", "medium", "low"]
Next = Literal["doctor", "watch", "triage", "bisect"]
_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]])+\]|\(\?:|\{[\d,]+\}|.", re.S)


# What stands before a number that is a status of cuDNN, or an error of CUDA.
BEFORE_STATUS = (
    r"(?:cudnn[ _]?(?:status|error|failure)(?:_t)?(?: code)?[\s:=(]+"
    r"|== cudnn_status_success \(|cudnn_status_success == [^\n]{1,200}\(0 vs\. )"
)
_BEFORE_ERROR = (
    r"(?:cuda (?:runtime |driver )?(?:error|failure)(?: code)?[\s:=(]+"
    r"|== cuda_?success \(|cuda_?success == [^\n]{1,200}\(0 vs\. )"
)


class Symptom(msgspec.Struct, frozen=True, dict=True, forbid_unknown_fields=True):
    source: str
    cause: Cause = "none"
    confidence: Confidence = "high"
    harmless: bool = False
    name: str | None = None
    explains: tuple[str, ...] = ()
    was_unknown: bool = False
    advice: tuple[str, ...] = ()
    next: Next = "watch"
    text: tuple[str, ...] = ()
    cudnn_status: tuple[int, ...] = ()
    cuda_error: tuple[int, ...] = ()
    xid: tuple[int, ...] = ()
    ntstatus: tuple[int, ...] = ()

    @cached_property
    def pattern(self) -> bytes:
        codes = [f"0x{code:08x}|{code}|{code - 2**32}" for code in self.ntstatus]
        numbered = {
            BEFORE_STATUS: self.cudnn_status,
            _BEFORE_ERROR: self.cuda_error,
            r"xid(?:\s*\([^)]*\))?[\s:]+": self.xid,
            r"(?:^|[^\w.])": codes,
        }
        patterns = [wrappable(text) for text in self.text] + [
            rf"{wrappable(prefix)}(?:{'|'.join(map(str, numbers))})(?:[^\w.-]|\.\D|$)"
            for prefix, numbers in numbered.items()
            if numbers
        ]
        return "|".join(patterns).encode()


def wrappable(pattern: str) -> str:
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


class _File(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    phrases: dict[str, dict[str, str]]
    signs: dict[str, str]
    statuses: dict[int, str]
    lists: dict[str, list[str]]
    symptoms: list[Symptom]


@cache
def table() -> _File:
    return msgspec.toml.decode(Path(__file__).with_name("symptoms.toml").read_bytes(), type=_File)


@cache
def symptoms() -> list[Symptom]:
    """Those that can match."""
    return [symptom for symptom in table().symptoms if symptom.pattern]


@cache
def signs() -> dict[bytes, str]:
    """The name of each, by its pattern."""
    return {pattern.encode(): name for name, pattern in table().signs.items()}


@cache
def named(name: str) -> Symptom:
    return next(each for each in table().symptoms if each.name == name)


@cache
def any_of(causes: frozenset[Cause]) -> Any:
    """One pattern for all the symptoms of these causes."""
    return compiled(b"|".join(each.pattern for each in symptoms() if each.cause in causes))


@cache
def compiled(pattern: bytes) -> Any:
    return re2.compile(pattern, _options())


@cache
def all_at_once(patterns: tuple[bytes, ...]) -> Any:
    """Its `Match` says in one pass which of them occur."""
    searches = re2.Set.SearchSet(_options())
    for pattern in patterns:
        searches.Add(pattern)
    searches.Compile()
    return searches


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # logs hold any bytes
    options.max_mem = 96 * 2**20
    return options
