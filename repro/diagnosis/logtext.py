"""Logs as people save them, made plain."""

import codecs
import re
from collections.abc import Iterator
from typing import IO

from repro.errors import InputError

CHUNK_BYTES = 2**22

_ESCAPES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
# GitHub Actions (also as `gh run view` prints it), GitLab, Jenkins and `docker logs -t`.
_TIMESTAMPS = re.compile(
    rb"\n(?:(?:[^\t\n]{1,99}\t[^\t\n]{1,99}\t)?\d{4}-\d\d-\d\dT[\d:.]+Z (?:\d\d[OE][ +])?"
    rb"|\[[\dTZ:. -]{8,30}\] |\d\d:\d\d:\d\d +)"
)
# faulthandler's outer frames and its list of modules, which would push the last words out of view.
_DUMP_FILLER = re.compile(
    rb'((?:^  File "[^"\n]*", line \d+ in .*\n){3})(?:  File "[^"\n]*", line \d+ in .*\n)+'
    rb"|^Extension modules: .*",
    re.MULTILINE,
)
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")
_UNREADABLE = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
    b"\x1f\x8b": "gzip",
    b"PK\x03\x04": "zip",
}


def plain(data: bytes) -> bytes:
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\x08", b"")
    data = data.replace("\N{NO-BREAK SPACE}".encode(), b" ")  # from a web page
    return _TIMESTAMPS.sub(b"\n", b"\n" + _ESCAPES.sub(b"", data))[1:]


def printable(data: bytes) -> str:
    """Safe for a terminal and for XML."""
    text = data.decode(errors="backslashreplace")
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def tail(data: bytes, lines: int = 25) -> str:
    end = _DUMP_FILLER.sub(rb"\1", plain(data[-(2**15) :]))
    kept = [line for line in end.split(b"\n") if line.strip()][-lines:]
    clipped = [line if len(line) <= 300 else line[:150] + b" ... " + line[-150:] for line in kept]
    return printable(b"\n".join(clipped))


def read_chunks(stream: IO[bytes], name: str) -> Iterator[bytes]:
    """Whole lines, in pieces of bounded size."""
    chunk = stream.read(CHUNK_BYTES)
    encoding = next((kind for mark, kind in _UNREADABLE.items() if chunk.startswith(mark)), None)
    while chunk:
        # Text in which every other byte is zero would match nothing, and so pass for healthy.
        if encoding or (b"\0" in chunk and re.search(rb"(?:[ -~]\0){6}", chunk)):
            if encoding in ("gzip", "zip"):
                raise InputError(f"{name}: this is {encoding} data; unpack it first")
            raise InputError(
                f"{name}: this is {encoding or 'UTF-16'} data; convert it to UTF-8 text first "
                "(in PowerShell: Get-Content old.log | Set-Content -Encoding utf8 new.log)"
            )
        yield (chunk + stream.readline(2**16)).removeprefix(codecs.BOM_UTF8)
        chunk = stream.read(CHUNK_BYTES)
