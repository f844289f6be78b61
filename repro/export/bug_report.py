"""A Markdown bug report, with user and host names removed."""

import contextlib
import getpass
import platform
import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from repro.analysis.rates import ASSUMPTION, exposure
from repro.cases.case import Case
from repro.records import Attempt
from repro.report import text
from repro.report.rendering import render

_HOME = re.compile(
    r"((?:/home|/Users|[A-Za-z]:(?:\\+|/)Users)[\\/]+)([^\\/\n\"']+?)(?=[\\/\"'\n]|$)"
)
_HOST_LINE = re.compile(r"(?:for host|hostname): (\S+)")
_UUID = re.compile(r"GPU-[0-9a-f]{8}-[0-9a-f-]{27}")


def bug_report(
    case: Case,
    attempts: Sequence[Attempt],
    bisect: str | None,
    script: str | None,
    rebuilt: str | None,
) -> str:
    # Scrubbed before they are escaped, which would hide names from the search.
    clean = Scrubber(attempts).clean
    failures = {attempt.signature: attempt for attempt in attempts if attempt.failed}
    return render(
        "bug_report.md",
        "repro.export",
        case=clean(case.id),
        script=script,
        rebuilt=rebuilt and clean(rebuilt),
        stacks=sorted({clean(str(attempt.stack)) for attempt in attempts if attempt.ran}),
        rate=attempts and f"{exposure(attempts)}. {ASSUMPTION}",
        failures=[
            clean(text.failure(replace(attempt, host=None, log=None, rerun=None)))
            for attempt in failures.values()
        ],
        bisect=bisect and clean(bisect),
    )


class Scrubber:
    """Knows names from this machine, from the attempts' stacks, and from paths in their output."""

    def __init__(self, attempts: Iterable[Attempt]) -> None:
        users, hosts = set(), {platform.node()}
        with contextlib.suppress(OSError, KeyError):  # a container's user may have no name
            users.add(getpass.getuser())
        for attempt in attempts:
            said = "\n".join(
                [attempt.tail, *attempt.evidence, attempt.rerun or "", attempt.log or ""]
            )
            users |= {match[2] for match in _HOME.finditer(said)}
            user, _, host = (attempt.stack.host or "").rpartition("@")
            users.add(user)
            hosts |= {host, host.rpartition(":")[0], *_HOST_LINE.findall(said)}
        hosts |= {host.partition(".")[0] for host in hosts if not host[:1].isdigit()}
        self._names = dict.fromkeys(users, "USER") | dict.fromkeys(hosts, "HOST")

    def clean(self, value: str) -> str:
        value = _UUID.sub("GPU-UUID", _HOME.sub(r"\1USER", value))
        for name in sorted(filter(None, self._names), key=len, reverse=True):
            pattern = rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"
            value = re.sub(pattern, self._names[name], value, flags=re.IGNORECASE)
        return value
