"""Read a run's folder, and bring the records of earlier releases up to date."""

import contextlib
import dataclasses
import io
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import msgspec
from filelock import FileLock, Timeout
from msgspec.structs import replace

from repro.cases.case import Case
from repro.cases.variables import hidden, secrets_in, starred
from repro.cases.vary import id_ending, told_apart
from repro.common.errors import InputError, refuse_newer
from repro.diagnosis.advice import steps, usual_symptom
from repro.diagnosis.clues import Clues
from repro.judge.judge import judge
from repro.records.journal import (
    JOURNAL_VERSION,
    Attempt,
    Checkpoint,
    Ended,
    Opened,
    Planned,
    Record,
    Started,
)
from repro.records.observed import CutOff, Exited, Lost, Observed, TimedOut, Told
from repro.worker.protocol import Broken

JOURNAL, LOCK, LOGS = "journal.jsonl", "lock", "logs"
UNWRITTEN = "disk-full"  # marks a run whose end could not be written
_LONGEST_HEADER, _LONGEST_LOG, _LARGEST_JOURNAL = 2**20, 2**22, 2**31
STAMP = "%Y%m%d-%H%M%S"  # how a run's name begins, in UTC
_DECODER: msgspec.json.Decoder[Record] = msgspec.json.Decoder(Record)
_STARTED, _ENDED, _ZEROS = b'{"type":"started"', b'{"type":"ended"', bytes(2**18)
NO_END = Lost("no end was recorded: pytest or the machine died")


class _Versioned(msgspec.Struct):
    version: int


def require_version(path: Path, data: bytes, newest: int) -> None:
    refuse_newer(path, msgspec.json.decode(data, type=_Versioned).version, newest)


def read_header(folder: Path) -> Opened:
    path = folder / JOURNAL
    try:
        with path.open("rb") as journal:
            line = journal.readline(_LONGEST_HEADER)
        if not line.endswith(b"\n"):
            raise InputError(f"{folder}: this run recorded nothing")
        require_version(path, line, JOURNAL_VERSION)
        return msgspec.json.decode(line, type=Opened)
    except FileNotFoundError:
        raise InputError(f"{folder}: this run recorded nothing") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: line 1 is damaged: {error}") from None


class Read(NamedTuple):
    records: list[Record]  # all that can be read
    intact: int  # the bytes before a last line that is torn
    damage: str | None  # of any other line


def read_records(folder: Path) -> Read:
    records, intact, damage = [], 0, None
    with (folder / JOURNAL).open("rb") as journal:
        # A power cut can leave gigabytes of zeros.
        blocks = (
            b"\0" if block == _ZEROS else block
            for block in iter(partial(journal.read, len(_ZEROS)), b"")
        )
        text = io.BytesIO()
        if any(text.write(block) and text.tell() > _LARGEST_JOURNAL for block in blocks):
            raise InputError(f"{journal.name}: larger than the limit of 2 GiB")
    text.seek(0)
    lines = text.readlines()
    for number, line in enumerate(lines, 1):
        if not line.endswith(b"\n"):
            break
        try:
            if not (line.isspace() or _is_superseded(line, lines[number : number + 1])):
                records.append(_decode(line))
        except ValueError as error:
            if any(not later.isspace() for later in lines[number : number + 100]):
                damage = damage or f"{journal.name}: line {number} is damaged: {error}"
                continue
            if number > 1 and _is_superseded(lines[number - 2], [line]):
                records.append(_decode(lines[number - 2]))  # it has no end after all
            break
        intact += len(line)
    return Read(list(upgraded(records)), intact, damage)


def end_of_unended(folder: Path) -> CutOff | Lost:
    return CutOff("its results could not be written") if (folder / UNWRITTEN).exists() else NO_END


def is_running(folder: Path) -> bool:
    """Whether a process still holds it."""
    with contextlib.suppress(OSError):
        try:
            if (folder / LOCK).exists():
                with FileLock(folder / LOCK, blocking=False):
                    return False
        except Timeout:
            return True
    return False


def _is_superseded(line: bytes, following: list[bytes]) -> bool:
    """A start that its own whole end follows at once, as most do, need not be decoded."""
    if not (line.startswith(_STARTED) and following and following[0].endswith(b"}}\n")):
        return False
    end_of_id = line.find(b'","case":')
    return end_of_id > 0 and following[0].startswith(_ENDED + line[len(_STARTED) : end_of_id + 1])


def _decode(line: bytes) -> Record:
    return (_decode_plan if line.startswith(b'{"type":"planned"') else _DECODER.decode)(line)


# Night after night plans the same cases, and validating them again would dominate a history.
_decode_plan = lru_cache(maxsize=8)(_DECODER.decode)


def checkpoint_path(folder: Path, attempt: Attempt) -> Path:
    return (folder / str(attempt.log)).with_suffix(".checkpoint")


def unsupervised(folder: Path, started: Attempt, case: Case, end: CutOff | Lost) -> Attempt:
    """An attempt whose supervisor never ended it, judged by what it left on disk."""
    state, output = Checkpoint(), b""
    with (
        contextlib.suppress(OSError, ValueError),
        checkpoint_path(folder, started).open("rb") as file,
    ):
        state = msgspec.json.decode(file.read(_LONGEST_LOG), type=Checkpoint)
    with contextlib.suppress(OSError), (folder / str(started.log)).open("rb") as file:
        output = file.read(_LONGEST_LOG).rstrip(b"\0")
    told = Told(steps=state.steps, phase=state.phase, stopped=state.stopped, watched=state.watched)
    told.calls, told.broken = list(state.watched.in_flight) if state.watched else [], state.broken
    told.trying = state.trying
    observed = Observed(end, told, output, seconds=state.seconds, gpu=state.trouble)
    if state.timed_out:
        limit, seconds, length = state.timed_out
        observed = dataclasses.replace(
            observed, end=TimedOut(limit, seconds), evidence=output[:length]
        )
    elif state.exit_code:
        observed = dataclasses.replace(observed, end=Exited(state.exit_code))
    return judge(started, case, observed)


# Up to commit e52e8b0, only the reason said which property had broken.
_OLD_WORDS = {
    "shapes": "documented shapes|has the shape",
    "padding": "^padding",
    "carried-state": "^a stateful layer",
    "repeats": "^two predictions|differs between runs",
    "range": "^an output leaves",
    "dropout-effect": "^dropout has no effect",
    "dropout-share": "^dropout does not have",
    "dropout-in-inference": "^dropout acts",
    "network": "^the network differs",
    "gradient": "reference in .*gradient",
    "output": "reference in",
    "loss-possible": "loss is",
    "weights-move": "^training changed no",
    "weights-finite": "^training left",
    "input-matters": "^two different batches",
}


def upgraded(records: Iterable[Record]) -> Iterator[Record]:
    for record in _without_secrets(records):
        yield Ended(_completed(record.attempt)) if isinstance(record, Ended) else record


def _completed(attempt: Attempt) -> Attempt:
    """Commit b198f9c gave a pass a reason only if it was cut short, and stored no advice."""
    if attempt.tail and attempt.confirmed_steps is None:  # up to e52e8b0, few secrets were hidden
        attempt = replace(
            attempt, tail=starred(attempt.tail), evidence=list(map(starred, attempt.evidence))
        )
    if attempt.outcome == "passed" and attempt.reason:
        return replace(attempt, cut_short=True)
    if attempt.reason and attempt.confirmed_steps is None and not attempt.broken:
        found = (name for name, words in _OLD_WORDS.items() if re.search(words, attempt.reason))
        if attempt.outcome == "wrong-result" and (name := next(found, None)):
            attempt = replace(attempt, broken=[Broken(name, attempt.reason)])
    if attempt.failed and not attempt.advice and attempt.cause not in ("unknown", "none"):
        return replace(attempt, advice=steps(usual_symptom(attempt.cause), Clues()))
    return attempt


def _with_todays_id(stored: Case) -> Case:
    """Commit b198f9c made a case's id from its secrets too."""
    old, new = (id_ending(env, stored.tier) for env in (stored.env, hidden(stored.env)))
    if not stored.id.endswith(old):
        return stored
    return replace(stored, id=stored.id.removesuffix(old) + new)


def _without_secrets(records: Iterable[Record]) -> Iterator[Record]:
    """Cases get today's ids, so that old baselines match. Logs keep their names."""
    renamed: dict[str, Case] = {}  # by the stored id
    for record in records:
        match record:
            case Planned(cases) if any(secrets_in(case.env) for case in cases if case.env):
                for case in cases:
                    if secrets_in(case.env) and case.id not in renamed:
                        taken = {each.id: each for each in renamed.values()}
                        renamed[case.id] = told_apart(_with_todays_id(case), taken)
                cleaned = [renamed.get(case.id, case).without_secrets() for case in cases]
                yield replace(record, cases=cleaned)
            case Started(attempt) | Ended(attempt) if attempt.case in renamed:
                yield replace(record, attempt=_cleaned(attempt, renamed[attempt.case]))
            case _:
                yield record


def _cleaned(attempt: Attempt, case: Case) -> Attempt:
    def clean(text: str) -> str:
        for secret in secrets_in(case.env):
            text = text.replace(secret, "*" * len(secret))
        return text

    return replace(
        attempt,
        id=clean(attempt.id),
        case=case.id,
        rerun=attempt.rerun and attempt.rerun.replace(attempt.case, case.id),
        evidence=list(map(clean, attempt.evidence)),
        tail=clean(attempt.tail),
    )
