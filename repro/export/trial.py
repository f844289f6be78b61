"""Run an exported script, to see that it fails alike and to gather what a vendor will ask for."""

import contextlib
import dataclasses
import math
import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from repro.cases.case import Case, Command
from repro.cases.vary import vary
from repro.common.errors import InputError, NothingToRunError
from repro.diagnosis.logtext import plain, printable
from repro.records.journal import Attempt
from repro.runner.replay import OutOfTimeError, Replay, Search
from repro.worker.frameworks import TRAITS
from repro.worker.protocol import WITNESS_LINES

_FEWEST_ATTEMPTS, _MOST_ATTEMPTS = 3, 20
_LOGGED_CALL = re.compile(r"^I! CuDNN .* function (\w+)\(\) called:\s*(?:\ni! .*)+", re.M)
_FRAME = re.compile(r"^(?:#\d+ .*|(?:Thread|Program) .*received signal .*)", re.M)
_LOG_END = 2**22


@dataclass
class ScriptTrial:
    attempts: list[Attempt] = field(default_factory=list)
    alike: int = 0
    cut_off: str | None = None  # why it got no further
    output: str = ""
    blocking: bool = False  # whether `output` comes from an attempt with blocking launches
    logged_call: str = ""
    backtrace: str = ""
    environment: str = ""


def script_case(model: Case, python: str, script: Path) -> Case:
    """A command with the model's limits. The script sets its variables itself."""
    script = script.absolute()
    job = Command(
        arguments=(python, str(script)), folder=str(script.parent), progress=r"^step (\d+)"
    )
    # A command has no separate clock for the check, which prints no steps.
    stall = model.limits.check if model.training and model.training.check else model.limits.stall
    limits = replace(model.limits, stall=stall)
    return vary(replace(model, job=job, limits=limits, given=()), name="script", env={})


def log_of(attempt: Attempt) -> str:
    return Path(attempt.log).read_text("utf-8", "replace") if attempt.log else ""


def witness(model: Case, failure: Attempt, flaky: bool, search: Search) -> list[str]:
    """Run the case again, for the lines of the call in which its check fails, and their data."""
    chased = (list(failure.properties) or None) if failure.outcome == "wrong-result" else []
    settings = replace(search.settings, witness=str(search.folder.absolute()), chased=chased)
    search, lines, found = (
        dataclasses.replace(search, settings=settings),
        search.folder / WITNESS_LINES,
        [],
    )
    with (
        contextlib.suppress(OutOfTimeError, InputError, NothingToRunError),
        search.open("export", model, since=math.inf) as replay,
    ):
        attempts = (replay.attempt(model, None) for _ in range(_MOST_ATTEMPTS if flaky else 1))
        if any(each.outcome == failure.outcome for each in attempts) and lines.exists():
            found = lines.read_text("utf-8").splitlines()
    lines.unlink(missing_ok=True)
    return found


def try_script(
    model: Case, script: Path, failure: Attempt, flaky: bool, search: Search, only_if_alike: bool
) -> ScriptTrial:
    """With `only_if_alike`, a script that does not fail alike will be given up."""
    framework = model.framework or (failure.watched and failure.watched.framework)
    assert framework
    trial, python = ScriptTrial(), search.settings.environments.python(model)
    case = script_case(model, python, script)
    if failure.outcome == "incomplete" and isinstance(case.job, Command):
        case = replace(case, job=replace(case.job, steps=model.steps))
    try:
        with search.open("export", case, since=math.inf) as replay:
            while len(trial.attempts) < (
                _MOST_ATTEMPTS if flaky and not trial.alike else _FEWEST_ATTEMPTS
            ):
                trial.attempts.append(attempt := replay.attempt(case, None))
                if _is_alike(attempt, failure):
                    trial.alike, trial.output = trial.alike + 1, _output(attempt)
            if only_if_alike and not trial.alike:
                return trial
            dump = _command(case, "versions", python, *TRAITS[framework].describes_itself)
            if (described := replay.attempt(dump, None)).outcome == "passed":
                trial.environment = _output(described)
            if trial.alike and case.tier == "gpu":
                _with_blocking_launches(case, failure, replay, trial)
            if trial.alike and failure.outcome == "crashed" and (gdb := shutil.which("gdb")):
                orders = ["-q", "-nx", "-batch", "-ex", "set print frame-arguments none"]
                orders += ["-ex", "run", "-ex", "bt 30", "--args"]
                debugged = _command(case, "gdb", gdb, *orders, python, str(script.absolute()))
                trial.backtrace = "\n".join(_FRAME.findall(log_of(replay.attempt(debugged, None))))
    except OutOfTimeError:
        trial.cut_off = "the time budget ran out"
    except (InputError, NothingToRunError) as error:
        trial.cut_off = str(error)
    return trial


def _is_alike(attempt: Attempt, failure: Attempt) -> bool:
    if failure.outcome in ("wrong-result", "fallback"):  # which a script can only raise
        return bool(re.search(rf"(?m)^{failure.outcome}:", attempt.tail))
    if failure.cause == "unknown" and _exception(attempt) != _exception(failure):
        return False  # any mistake in a script ends with exit 1 and no known cause
    same_end = attempt.ending == failure.ending or failure.outcome == "hung"
    return same_end and (attempt.outcome, attempt.cause) == (failure.outcome, failure.cause)


def _exception(attempt: Attempt) -> str | None:
    """The class of the last one."""
    names = re.findall(r"(?m)^(?:\w+\.)*(\w+(?:Error|Exception))\b", attempt.tail)
    return names[-1] if names else None


def _output(attempt: Attempt) -> str:
    """The end of what it printed itself: the last line of a failure's log is ours."""
    lines = printable(plain(log_of(attempt).encode())).rstrip().splitlines()
    return "\n".join(line[:500] for line in lines[: -1 if attempt.failed else None][-120:])


def _command(case: Case, name: str, *arguments: str) -> Case:
    assert isinstance(case.job, Command)
    return vary(replace(case, job=replace(case.job, arguments=arguments)), name=name)


def _with_blocking_launches(
    case: Case, failure: Attempt, replay: Replay, trial: ScriptTrial
) -> None:
    """Then the traceback, and the end of cuDNN's log, are those of the guilty call."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "cudnn.log")
        env = {"CUDA_LAUNCH_BLOCKING": "1", "CUDNN_LOGDEST_DBG": str(log)}
        env |= {"CUDNN_LOGLEVEL_DBG": "3", "CUDNN_LOGINFO_DBG": "1"}
        attempt = replay.attempt(vary(case, name="blocking", env=env), None)
        # Its cause may well be another now: the first error, and not what followed from it.
        if attempt.outcome != failure.outcome and not _is_alike(attempt, failure):
            return
        trial.output, trial.blocking = _output(attempt), True
        with contextlib.suppress(OSError), log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _LOG_END))
            trial.logged_call = last_logged_call(file.read().decode(errors="replace"))


def last_logged_call(log: str) -> str:
    """The last that computes, or else the last of an RNN: those after a fault only clean up."""
    calls = list(_LOGGED_CALL.finditer(log))
    for names in (("cudnnRNNForward", "cudnnRNNBackward"), ("cudnnSetRNN", "cudnnGetRNN")):
        if found := [call[0] for call in calls if call[1].startswith(names)]:
            return "\n".join(found[-1].splitlines()[:120])
    return ""
