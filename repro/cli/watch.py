"""`repro watch`"""

import os
import re
import shutil
import signal
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from repro.cli.common import Accept, Pins, option
from repro.common.errors import InputError, InterruptedRunError, NothingToRunError
from repro.common.paths import from_here
from repro.common.wording import command_line, inert, parse_duration

if TYPE_CHECKING:
    from repro.store.run import Run

_NO_TIMEOUT = 1e8
_NOT_CAPTURED = (
    "nothing was captured: no call was seen, or the last was over 1 GiB, "
    "or was of a cell or of the program's own layer class"
)


def watch(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND...", help="Your program, or a notebook.")
    ],
    tier: Annotated[
        Literal["gpu", "cpu"] | None, option("", "Default: the GPU, if there is a driver.", "-m")
    ] = None,
    results: Annotated[Path, option("DIR", "Holds one folder per run.")] = Path("results"),
    repeat: Annotated[int, option("N", "Attempts.", min=1, max=10**6)] = 1,
    write_matrix: Annotated[
        Path | None, option("FILE", "Write the fatal call, or all, as cases.")
    ] = None,
    stall_timeout: Annotated[
        str | None, option("TIME", "With no call, step or output, it has hung.")
    ] = None,
    pins: Pins = None,
    python: Annotated[
        str | None, option("PATH", "For a notebook, in place of its kernel's.")
    ] = None,
    capture: Annotated[
        bool, option("", "Slow: check each call's values, and keep the last.", "--capture")
    ] = False,
    record: Annotated[
        bool, option("", "Keep the model's weights, inputs and answers.", "--record")
    ] = False,
    against: Annotated[Path | None, option("RUN", "Compare with that run's record.")] = None,
    no_check: Annotated[
        bool, option("", "Do not rebuild and check its recurrent layers.", "--no-check")
    ] = False,
    accept: Accept = None,
) -> None:
    """Run your own program, and record its recurrent calls. Exits 1 unless it passes."""
    from repro.analysis.verdict import verdict
    from repro.cases.resolve import CommandSettings, command_case
    from repro.cases.variables import hidden_arguments
    from repro.common.versions import parse_pins
    from repro.diagnosis.known_faults import accepted
    from repro.gpu.devices import machine
    from repro.records.journal import WATCH
    from repro.report import text
    from repro.runner.attempt import secrets_of
    from repro.runner.run import open_run
    from repro.runner.settings import RunnerSettings
    from repro.watch.captures import fatal_capture
    from repro.watch.echo import Echo
    from repro.watch.records import RECORD, find_record

    if write_matrix and write_matrix.exists():
        raise InputError(f"{write_matrix}: exists already; choose another name")
    if write_matrix and not write_matrix.absolute().parent.is_dir():
        raise InputError(f"{write_matrix}: there is no such folder")
    if results.is_file():
        raise InputError(f"--results {results}: is a file; give a folder")
    if (record and (against or repeat > 1)) or (capture and (record or against)):
        raise InputError("give only one of --record, --against and --capture; --record runs once")
    name, folder, typed = _name(command), Path.cwd(), command
    env: dict[str, str] = {}
    if command[0].lower().endswith(".ipynb"):
        folder, name = Path(command[0]).absolute().parent, _name([Path(command[0]).stem])
        command, env = _for_notebook(command, python)
    elif python:
        raise InputError("--python is for a notebook; a command names its own interpreter")
    if command[0].endswith(".py") and (os.name == "nt" or not os.access(command[0], os.X_OK)):
        raise InputError(f"name the interpreter too: repro watch -- python {command[0]}")
    if not shutil.which(command[0]):
        raise InputError(f"{command[0]}: there is no such program, or it is not executable")
    settings = CommandSettings(
        name=name,
        env={**env},
        gpus="all",
        command=tuple(command),
        watch=True,
        check=not no_check,
        against=str(find_record(against).parent) if against else None,
        timeout=_NO_TIMEOUT,
        startup_timeout=_NO_TIMEOUT,
        stall_timeout=parse_duration(stall_timeout) if stall_timeout else None,
    )
    case = command_case(settings, folder, tier or ("gpu" if machine().has_driver else "cpu"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    how = RunnerSettings(
        pins=parse_pins(pins or []), capture=capture, record=record, accepted=accepted(accept or [])
    )
    run, interrupted = open_run(results, WATCH, case, how, repeat), False
    run.echo = echo = Echo(sys.stdout.buffer, secrets_of(case))
    try:
        with run:
            run.plan([case])
            with run.lease(case) as placement:
                run.attempts(case, placement)
    except KeyboardInterrupt:
        interrupted = True
    echo.finish()
    stored, result = run.stored, verdict(run.stored)
    print(text.watched(stored, result))
    if write_matrix:
        _write_matrix(write_matrix, stored, how.options)
    failed = [attempt for attempt in stored.attempts if attempt.failed]
    for attempt in failed if capture else ():
        path = fatal_capture(stored.folders[0], attempt)
        if path or not (attempt.watched and attempt.watched.bad_value):
            print(f"captured: {path}" if path else _NOT_CAPTURED)
    if record and (stored.folders[0] / RECORD).exists():
        again = [
            "repro",
            "watch",
            "--against",
            from_here(stored.folders[0]),
            "--",
            *hidden_arguments(typed),
        ]
        print("on the new stack:", inert(command_line(again)))
    if any(each.fails_run and not (each.watched and each.watched.bad_value) for each in failed):
        print("next:", command_line(["repro", "triage", "--run", str(results)]))
    is_undecided = (record or against) and not (interrupted or any(a.ran for a in stored.attempts))
    print(f"NOT {'RECORDED' if record else 'COMPARED'}." if is_undecided else result.headline)
    if interrupted:
        raise InterruptedRunError("interrupted")
    raise typer.Exit(NothingToRunError.exit_code if is_undecided else result.exit_code)


def _for_notebook(command: list[str], python: str | None) -> tuple[list[str], dict[str, str]]:
    """The command that runs it in its own folder, and its kernel's variables."""
    from repro.watch.kernels import kernel_of

    if command[1:]:
        raise InputError(f"{command[0]}: give one notebook, and no arguments for it")
    kernel = kernel_of(Path(command[0]), python and python.rpartition("=")[2])
    if not (found := shutil.which(os.path.expanduser(kernel.argv[0]))):
        raise InputError(f"{kernel.argv[0]}: there is no such program; give --python PATH")
    asks = [found, "-c", "import IPython"]
    if subprocess.run(asks, env=os.environ | kernel.env, capture_output=True).returncode:
        raise InputError(
            f"{found} has no IPython, which a notebook needs; install it, or give --python"
        )
    runs = "import sys, repro_worker.watch.notebook as it; it.main(sys.argv[1])"
    return [os.path.abspath(found), "-c", runs, Path(command[0]).name], kernel.env


def _name(command: list[str]) -> str:
    """The script's or the module's, where there is one."""
    named = [word for word in command if word.endswith(".py")]
    named += [after for word, after in pairwise(command) if word == "-m"]
    name = Path([*named, command[0]][0]).name.removesuffix(".py")
    return re.sub(r"[^\w.-]+", "-", name)[:60].strip("-") or "program"


def _write_matrix(path: Path, run: "Run", options: list[str]) -> None:
    from repro.watch.rebuild import assumptions, matrix_of

    (case,) = run.cases.values()
    try:
        path.write_text(matrix_of(case, run.attempts), encoding="utf-8")
    except InputError as error:  # which must not hide the verdict
        print(f"{path} was not written: {error}")
        return
    died = [each for each in run.attempts if each.failed and not each.broken]
    fatal = [each.last_call for each in died if each.last_call][:1]
    for line in assumptions(fatal or [call for each in run.attempts for call in each.calls]):
        print(f"in {path}, {line}")
    rerun = ["repro", "run", "-m", case.tier, f"--matrix={path}", *options]
    used = {each.watched for each in run.attempts if each.watched and each.watched.framework}
    rerun += {f"--python={each.framework}={each.interpreter}" for each in used}
    print(f"wrote {path}; run it: {command_line(rerun)}")
