"""Logs as people save them, made plain."""

import re

from repro.diagnosis.symptoms import compiled

_REPLACEMENTS = [
    (b"\0", b""),  # what is left of UTF-16 with no byte-order mark, as after PowerShell's `>>`
    (b"\r\n", b"\n"),
    (b"\r", b"\n"),
    (b"\x08", b""),
    ("\N{NO-BREAK SPACE}".encode(), b" "),  # from a web page
]
_ESCAPES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_PREFIXES = re.compile(
    # Times, from GitHub Actions and `gh run view`, GitLab, Jenkins, Docker and syslog.
    rb"\n(?:(?:[^\t\n]{1,99}\t[^\t\n]{1,99}\t)?\d{4}-\d\d-\d\dT[\d:.]+Z (?:\d\d[OE][ +])?"
    rb"|\[[\dTZ:. -]{8,30}\] |\d\d:\d\d:\d\d +|\w{3} [ \d]\d \d\d:\d\d:\d\d \S+ \w+\[\d+\]: "
    # Ranks, from torchrun, mpirun, Ray, srun and Docker Compose.
    rb"|\[(?:rank|default)\d+\]: ?|\[\d+,\d+\]<std\w+>: ?|\([\w.]+ pid=\d+[^)\n]{0,40}\) "
    rb"| {0,3}\d{1,4}: |[\w.-]{1,60}[_-]\d+ +\| )+"
)
# faulthandler's outer frames and its list of modules, which would push the last words out of view.
_DUMP_FILLER = re.compile(
    rb'((?:^  File "[^"\n]*", line \d+ in .*\n){3})(?:  File "[^"\n]*", line \d+ in .*\n)+'
    rb"|^Extension modules: .*",
    re.MULTILINE,
)
# So would what libraries print as Python exits: nanobind's leaks, and any long list of like items.
_NOTICES = re.compile(
    rb"^nanobind: .*\n(?: - .*\n|See https://nanobind.*\n)*|^(( *[-*] \w+ ).*\n)(?:\2.*\n){3,}",
    re.MULTILINE,
)
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")


def plain(data: bytes) -> bytes:
    # Looking for one byte first is many times as fast as finding nothing to replace.
    for old, new in _REPLACEMENTS:
        data = data.replace(old, new) if old[:1] in data else data
    data = b"\n" + (_ESCAPES.sub(b"", data) if b"\x1b" in data else data)
    return (_PREFIXES.sub(b"\n", data) if compiled(_PREFIXES.pattern).search(data) else data)[1:]


def printable(data: bytes) -> str:
    """Safe for a terminal and for XML."""
    text = data.decode(errors="backslashreplace")
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def tail(data: bytes, lines: int = 25) -> str:
    end = _NOTICES.sub(rb"\1", _DUMP_FILLER.sub(rb"\1", plain(data[-(2**15) :])))
    kept = [line for line in end.split(b"\n") if line.strip()][-lines:]
    clipped = [line if len(line) <= 300 else line[:150] + b" ... " + line[-150:] for line in kept]
    return printable(b"\n".join(clipped))
