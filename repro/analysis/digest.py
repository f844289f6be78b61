"""What a history needs of a run. That of a large, closed run is kept, so it is read only once."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import msgspec

from repro.analysis.rates import Exposure, exposure
from repro.analysis.verdict import STATUSES, conclude, status
from repro.cases.case import digest
from repro.errors import InputError
from repro.records import Stack
from repro.shipped import DIGESTS, cache_folder
from repro.store.reader import JOURNAL
from repro.store.run import Run, load_run
from repro.vocabulary import Signature

_FORMAT = 1  # raise it with any change to what a digest holds or how it is made
_WORTH_KEEPING = 2**17


class Entry(msgspec.Struct, array_like=True, gc=False):
    """One case on one stack."""

    key: str
    case: str
    fingerprint: str
    stack: int  # its place in Digest.stacks
    passes: int = 0
    passed_steps: int = 0
    passed_seconds: float = 0.0
    failed: Exposure | None = None
    faults: tuple[Signature, ...] = ()  # those with no excuse
    broken: bool = False  # it failed, and was not meant to. A baseline mends nothing.


class Digest(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    folders: list[str]  # by name, which a copy keeps
    started: float
    matrix: str
    headline: str
    drivers: str
    hosts: set[str]
    statuses: dict[str, str]  # the worst of each model and framework
    stacks: list[Stack]
    entries: list[Entry]


def digest_of(run: Run) -> Digest:
    rows = defaultdict(list)
    for attempts in run.by_key().values():
        case = run.cases[attempts[0].case]
        rows[f"{case.name} {case.framework or ''}".strip()].append(status(attempts))
    stacks: dict[Stack, int] = {}
    entries: dict[tuple[str, int], Entry] = {}
    for attempt in (attempt for attempt in run.attempts if attempt.ran):
        key, stack = place = attempt.key, stacks.setdefault(attempt.stack, len(stacks))
        new = Entry(key, attempt.case, run.cases[attempt.case].fingerprint, stack)
        entry = entries.setdefault(place, new)
        if attempt.failed:
            entry.failed = (entry.failed or Exposure()) + exposure([attempt])
            entry.faults = tuple({*entry.faults, *[attempt.signature] * attempt.fails_run})
            entry.broken |= attempt.excuse != "expected"
        else:
            entry.passes += 1
            entry.passed_steps += attempt.steps
            # Without start-up and the check where that is known: a longer attempt has no more.
            entry.passed_seconds += (attempt.step_seconds or 0) * attempt.steps or attempt.seconds
    return Digest(
        name=run.name,
        folders=[folder.name for folder in run.folders],
        started=run.header.started,
        matrix=run.header.matrix,
        headline=conclude(run, chain(*rows.values()))[1],
        drivers=", ".join(sorted({stack.driver for stack in stacks if stack.driver})),
        hosts=run.hosts,
        statuses={row: min(set(statuses), key=STATUSES.index) for row, statuses in rows.items()},
        stacks=list(stacks),
        entries=list(entries.values()),
    )


def digests(runs: Iterable[list[Path]], unreadable: list[str]) -> Iterator[Digest]:
    for folders in runs:
        try:
            yield _read(folders)
        except InputError as error:  # an old run's damage must not hide tonight's result
            unreadable.append(str(error))


def _read(folders: list[Path]) -> Digest:
    journals = [(str(folder), (folder / JOURNAL).stat()) for folder in folders]
    same = [(path, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for path, each in journals]
    kept = cache_folder() / DIGESTS / f"{folders[0].name}-{digest([_FORMAT, same])}"
    with contextlib.suppress(OSError, ValueError):
        return msgspec.msgpack.decode(kept.read_bytes(), type=Digest)
    made = digest_of(run := load_run(folders))
    if run.closed and sum(each.st_size for _, each in journals) > _WORTH_KEEPING:
        with contextlib.suppress(OSError):
            kept.parent.mkdir(parents=True, exist_ok=True)
            (draft := kept.with_name(f"draft-{os.getpid()}")).write_bytes(
                msgspec.msgpack.encode(made)
            )
            draft.replace(kept)
    return made
