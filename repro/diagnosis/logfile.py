"""Read a log from a file: compressed or not, in UTF-8 or UTF-16, or a notebook's output."""

import itertools
import re
from collections.abc import Iterator
from html import unescape
from typing import IO

import msgspec
import webencodings
from xopen import xopen

from repro.common.errors import InputError
from repro.common.wording import command_line

CHUNK_BYTES = 2**20
_LARGEST_NOTEBOOK = 2**28
_LONGEST_LINE = 2**16
_NOTEBOOK = re.compile(rb'\s*\{\s*"(?:cells|metadata|nbformat\w*)"\s*:')
_TAG = re.compile(r"<[^<>]*>")
_ARCHIVES = (b"PK\x03\x04", b"%PDF", b"\x1f")
_CONTROLS = re.compile(rb"[\x01-\x06\x0e-\x1a]")


class _Display(msgspec.Struct):
    text: str | list[str] = msgspec.field(default="", name="text/plain")
    html: str | list[str] = msgspec.field(default="", name="text/html")


class _Output(msgspec.Struct):
    text: str | list[str] = ""
    traceback: list[str] = []
    ename: str = ""
    evalue: str = ""
    data: _Display = msgspec.field(default_factory=_Display)


class _Cell(msgspec.Struct):
    outputs: list[_Output] = []


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def read_chunks(stream: IO[bytes], name: str) -> Iterator[bytes]:
    """Whole lines of UTF-8, in pieces of bounded size. What holds no text is refused."""
    chunks = _lines(stream, name)
    first = next((chunk for chunk in chunks if chunk.strip(b" \t\r\n\0")), None)
    if first is None:
        raise InputError(f"{name}: is empty; capture standard error too: COMMAND > log 2>&1")
    if first.startswith(_ARCHIVES) or len(_CONTROLS.findall(first[:4096])) > len(first[:4096]) / 40:
        raise InputError(f"{name}: is not text; if it is an archive, unpack it first")
    chunks = itertools.chain([first], chunks)
    return iter([_outputs(chunks, name)]) if _NOTEBOOK.match(first) else chunks


def _lines(stream: IO[bytes], name: str) -> Iterator[bytes]:
    rest = b""
    try:
        unpacked = xopen(stream, "rb", threads=0)
        pieces = iter(lambda: unpacked.read(CHUNK_BYTES), b"")
        for text in webencodings.iter_decode(pieces, "utf-8")[0]:
            data = rest + text.encode()
            end = data.rfind(b"\n", max(0, len(data) - _LONGEST_LINE)) + 1
            end = end or (len(data) if len(data) > _LONGEST_LINE else 0)
            rest = data[end:]
            yield data[:end]
    except Exception as error:  # each decompressor has an error of its own
        raise InputError(f"{name}: cannot be unpacked: {error}") from None
    yield rest


def _outputs(chunks: Iterator[bytes], name: str) -> bytes:
    """Not its code or prose, which may well quote an error."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > _LARGEST_NOTEBOOK:
            raise InputError(f"{name}: a notebook above the limit of {_LARGEST_NOTEBOOK >> 20} MiB")
    if b'"cell_type"' not in data:  # a log in JSON
        return bytes(data)
    try:
        notebook = msgspec.json.decode(data, type=_Notebook)
    except msgspec.DecodeError as error:
        raise InputError(f"{name}: a damaged notebook: {error}") from None
    lines = []
    for output in (output for cell in notebook.cells for output in cell.outputs):
        lines.append("".join(output.text))
        # Rich and others show a traceback as they would a picture.
        shown = ["".join(output.data.text), unescape(_TAG.sub("", "".join(output.data.html)))]
        lines += [each for each in shown if "Traceback" in each][:1]
        if output.ename:
            lines += ["Traceback (most recent call last):", *output.traceback]
            lines.append(f"{output.ename}: {output.evalue}")
    if not (text := "\n".join(lines).strip()):
        watch = command_line(["repro", "watch", "NOTEBOOK.ipynb" if name == "-" else name])
        raise InputError(f"{name}: this notebook was saved with no printed output; run: {watch}")
    return text.encode()
