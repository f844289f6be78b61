"""A run as it is read back: what was planned, against what was recorded."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from repro.cases.case import Case
from repro.judge.judge import begun, not_run
from repro.records import journal as records
from repro.records.journal import Attempt, Finding, Opened, case_key
from repro.records.observed import CutOff
from repro.store.reader import (
    JOURNAL,
    NO_END,
    end_of_unended,
    is_running,
    read_records,
    unsupervised,
)

_RUNNING = CutOff("it is still running")


@dataclass
class Run:
    folders: list[Path]  # several for a sharded run
    header: Opened
    cases: dict[str, Case] = field(default_factory=dict)
    others: dict[str, Case] = field(default_factory=dict)  # the rest of its matrix, where known
    attempts: list[Attempt] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    unselected: int = 0  # how many cases pytest deselected
    retired_a_gpu: bool = False
    missing_shards: bool = False
    closed: bool = False  # by its own process, and not early
    is_running: bool = False
    is_cut_off: bool = False  # its journal ends for no known reason
    stopped: str | None = None  # why, if it ended early
    unavailable: tuple[str, ...] = ()  # pins, for lack of which it did not start
    unended: set[str] = field(default_factory=set)  # the ids of attempts whose end is not recorded
    unreadable: list[str] = field(default_factory=list)  # its damage
    gaps: list[str] = field(default_factory=list)  # signs that its journal has lost its end

    @property
    def name(self) -> str:
        more = len(self.folders) - 1
        return self.folders[0].name + (f" (+{more} shards)" if more else "")

    @property
    def is_partial(self) -> bool:
        """Whether it was given only part of its matrix."""
        return bool(self.unselected or self.header.left_out)

    @property
    def machines(self) -> set[str]:
        return {attempt.stack.host or "" for attempt in self.attempts} - {""}

    def by_key(self) -> dict[str, list[Attempt]]:
        grouped = defaultdict(list)
        for attempt in self.attempts:
            grouped[attempt.key].append(attempt)
        return dict(grouped)


def is_finished(attempts: Sequence[Attempt], header: Opened) -> bool:
    """Whether a case needs no more attempts. One that killed the machine is not tried again."""
    needed = 1 if header.budget else header.repeat
    if header.until_failure and any(each.failed and each.fails_run for each in attempts):
        return True
    return sum(attempt.ran for attempt in attempts) >= needed or any(
        attempt.outcome == "lost" or (attempt.excuse and not attempt.ran) for attempt in attempts
    )


def load_run(folders: Sequence[Path]) -> Run:
    run, *others = shards = [load_shard(folder) for folder in folders]
    for shard in others:
        run.folders += shard.folders
        run.cases |= shard.cases
        run.attempts += shard.attempts
        run.findings += [finding for finding in shard.findings if finding not in run.findings]
        run.notes += [note for note in shard.notes if note not in run.notes]
        run.problems += shard.problems
        run.unselected += shard.unselected
        run.retired_a_gpu |= shard.retired_a_gpu
        run.is_running |= shard.is_running
        run.is_cut_off |= shard.is_cut_off
        run.closed &= shard.closed
        run.unended |= shard.unended
        run.unreadable += shard.unreadable
        run.gaps += shard.gaps
    count = run.header.shard[1] if run.header.shard else 0
    present = {shard.header.shard for shard in shards}
    if missing := [f"{i}/{count}" for i in range(1, count + 1) if (i, count) not in present]:
        run.missing_shards = True
        run.problems.append(f"missing from the results: shard {', '.join(missing)}")
    return run


def load_shard(folder: Path) -> Run:
    """One folder by itself, whether or not there are other shards."""
    # In this order, so that a run that goes on or ends meanwhile does not look damaged or dead.
    running, logs = is_running(folder), {f"logs/{log.name}" for log in folder.glob("logs/*.log")}
    (header, *journal), _, damage = read_records(folder)
    assert isinstance(header, Opened)
    run = Run([folder], header, unreadable=[damage] if damage else [])
    attempts: dict[str, Attempt] = {}
    unended = run.unended
    planned: dict[tuple[str, str], None] = {}
    stopped = unfinished = "it did not finish: pytest or the machine died"
    for record in journal:
        match record:
            case records.Started(attempt):
                attempts[attempt.id] = attempt
                unended.add(attempt.id)
            case records.Ended(attempt):
                attempts[attempt.id] = attempt
                unended.discard(attempt.id)
            case records.Planned(cases, hosts, others):
                run.others |= {case.id: case for case in others}
                run.cases |= {case.id: case for case in cases}
                run.unselected = max(0, header.case_count - len(run.cases))
                planned |= {(case.id, host): None for case in cases for host in hosts or [""]}
            case records.Finding() if record not in run.findings:
                run.findings.append(record)
            case records.Note(message) if message not in run.notes:
                run.notes.append(message)
            case records.Problem(message, gpu_uuid):
                run.problems.append(message)
                run.retired_a_gpu |= gpu_uuid is not None
            case records.Resumed():  # what was cut off or never started is tried again
                attempts = {id: each for id, each in attempts.items() if each.ran or each.excuse}
                stopped = unfinished
            case records.Closed():
                stopped, run.unavailable = record.stopped or "", record.unavailable
                run.stopped = record.stopped
    run.is_running = running and stopped == unfinished
    is_unexplained = stopped == unfinished and end_of_unended(folder) == NO_END
    run.is_cut_off = is_unexplained and not running
    recorded_logs = {
        r.attempt.log for r in journal if isinstance(r, records.Started | records.Ended)
    }
    if is_unexplained and logs - recorded_logs:
        run.gaps.append(f"{folder}: it has logs of attempts that its journal lacks")
    if any(attempt.case not in run.cases for attempt in attempts.values()):
        run.unreadable = run.unreadable or [f"{folder / JOURNAL}: its planned cases are missing"]
    for attempt in attempts.values():
        if attempt.case not in run.cases or (damage and attempt.id in unended):
            continue
        if attempt.id in unended:
            end = _RUNNING if run.is_running else end_of_unended(folder)
            attempt = unsupervised(folder, attempt, run.cases[attempt.case], end)
        run.attempts.append(attempt.located(folder, has_log=attempt.log in logs))
    run.closed = not stopped
    if stopped:
        early = f"the run stopped early: {stopped}"
        run.problems.append(_RUNNING.reason if run.is_running else early)
    recorded = run.by_key()
    for case_id, host in planned:
        own = recorded.get(case_key(case_id, host), [])
        if not is_finished(own, header) and all(attempt.ran for attempt in own):
            reason = f"the run ended after {len(own)} of its {header.repeat} attempts"
            reason = reason if own else "the run ended before it started"
            reason = _RUNNING.reason if run.is_running else reason
            run.attempts.append(not_run(begun(id="", case=case_id, host=host or None), reason))
    return run
