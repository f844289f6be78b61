"""The supervisor by itself. These tests also run on Windows."""

import os
import subprocess
import sys
import time

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repro.cases.case import Limits
from repro.isolation import progress as output
from repro.isolation.progress import WorkerProgress
from repro.isolation.spawning import spawn
from repro.isolation.steps import CommandProgress
from repro.isolation.supervisor import Clocks, supervise
from repro.outcomes.endings import is_crash, name_ending
from repro.store.finding import load_latest
from tests.support.project import ROOT, SUPPORT, faulty, python, wait_for

WINDOWS = sys.platform == "win32"
ENV = os.environ | {"PYTHONUNBUFFERED": "1"}
SLEEPER = (
    "import subprocess, sys, time;"
    "child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)']);"
    "print('step', child.pid);"
)


def run(*arguments, total=60, startup=60, stall=60):
    progress = CommandProgress(r"step (\d+)")
    process = spawn([sys.executable, *arguments], ENV, has_events=False)
    ending = supervise(
        process, progress, Limits(total=total, startup=startup, stall=stall, check=0)
    )
    assert not ending.survived
    return progress, ending


def test_exit_code_steps_and_output():
    progress, ending = run(str(SUPPORT / "faults.py"), "exit-3")
    assert (ending.code, progress.told.steps) == (3, 3)
    assert progress.output.kept().endswith((b"last words\n", b"last words\r\n"))


@pytest.mark.parametrize(
    ("code", "limits", "limit"),
    [
        ("import time; time.sleep(600)", {"startup": 1}, "startup"),
        ("import time; print('step 1'); time.sleep(600)", {"stall": 1}, "stall"),
        ("while True: print('step 1')", {"stall": 1}, "stall"),
        ("for n in range(10**12): print('step', n)", {"total": 2, "stall": 1}, "total"),
    ],
)
def test_each_limit(code, limits, limit):
    assert run("-c", code, **limits)[1].timeout.limit == limit


def test_a_hang_that_holds_the_gil():
    progress, ending = run("-Xfaulthandler", str(SUPPORT / "faults.py"), "native-hang", stall=1)
    assert b"in hold_the_gil" in progress.output.kept()
    assert (ending.timeout.limit, ending.timeout.told.steps) == ("stall", 3)


@pytest.mark.parametrize("rest", ["", "time.sleep(600)"], ids=["exits", "hangs"])
def test_the_tree_dies_with_its_attempt(rest):
    progress, _ = run("-c", SLEEPER + rest, stall=1)
    assert progress.told.steps
    wait_for(lambda: not psutil.pid_exists(progress.told.steps), 10)


def test_the_tree_dies_with_its_supervisor():
    supervisor = (
        "import os, sys, time; from repro.isolation.spawning import spawn;"
        f"p = spawn([sys.executable, '-u', '-c', {SLEEPER + 'time.sleep(600)'!r}], os.environ,"
        "has_events=False); print(os.fdopen(p.output).readline(), flush=True); time.sleep(600)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", supervisor], cwd=ROOT, stdout=subprocess.PIPE
    ) as process:
        grandchild = int(process.stdout.readline().split()[1])
        assert psutil.pid_exists(grandchild)
        process.kill()
    wait_for(lambda: not psutil.pid_exists(grandchild), 10)


@pytest.mark.skipif(not WINDOWS, reason="NTSTATUS")
def test_a_windows_run_names_the_status(project):
    status = "import ctypes; ctypes.windll.kernel32.ExitProcess(0xC0000409)"
    hang = faulty("native-hang", stall_timeout=1)
    project.matrix(python("overrun", status), faulty("flood", "20"), hang, faulty("grandchild"))
    project.run(code=1)
    overrun, flood, hung, passed = load_latest(project.folder / "results").attempts
    assert (overrun.outcome, overrun.cause) == ("crashed", "native-crash")
    assert overrun.ending == "0xC0000409 STATUS_STACK_BUFFER_OVERRUN"
    assert "last words" in flood.tail
    assert (hung.outcome, passed.outcome) == ("hung", "passed")


@pytest.mark.parametrize("code", [0xC0000005, -1073741819])
def test_ntstatus_signed_or_unsigned(code):
    assert is_crash(code)
    assert name_ending(code) == "0xC0000005 STATUS_ACCESS_VIOLATION"
    assert not is_crash(0xFFFFFFFF)


@pytest.mark.skipif(WINDOWS, reason="its pipes give small reads")
def test_waiting_for_the_supervisor_is_no_stall():
    class Slow(CommandProgress):
        def take_output(self, data):
            time.sleep(0.1)
            super().take_output(data)

    flood = "import os; print('step 1'); print('x' * 2**21 * 2); os._exit(7)"
    process = spawn([sys.executable, "-c", flood], ENV, has_events=False)
    limits = Limits(total=60, startup=60, stall=1, check=0)
    assert supervise(process, Slow(r"step (\d+)"), limits).code == 7


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.lists(st.integers(0, 40), max_size=9).map(sorted), max_size=4),
    st.sampled_from([r"step (\d+)", r"^step\s+(\d+)$", r"\Astep (\d+)", r"step\D*(\d+)"]),
)
def test_a_flood_counts_as_its_lines_would_one_by_one(chunks, pattern):
    at_once, by_line = CommandProgress(pattern), CommandProgress(pattern)
    for numbers in chunks:
        lines = [b"step %d\n" % n if n else b"step\n7\n" for n in numbers]
        at_once.take_output(b"".join(lines))
        for line in b"".join(lines).splitlines(keepends=True):
            by_line.take_output(line)
    assert at_once.told.steps == by_line.told.steps


def test_the_check_has_its_own_clock():
    clocks, progress = Clocks(Limits(total=10, startup=5, stall=1, check=100)), WorkerProgress()
    progress.take_events(b'Stepped {"step": 1}\nEntered {"phase": "check"}\n')
    assert clocks.advance(99, progress) is None
    assert clocks.advance(2, progress) == "check"
    progress.take_events(b'Entered {"phase": "exit"}\n')
    assert clocks.advance(0.5, progress) is None
    assert clocks.advance(2, progress) == "stall"


@pytest.mark.parametrize(
    "line", [b'{"phase":"init"}', b'Entered {"phase":"init"}', b'Stepped {"step":"3"}', b"\xff"]
)
def test_a_line_that_is_no_event_counts_for_nothing(line):
    progress = WorkerProgress()
    progress.take_events(line + b"\n")
    assert (progress.told, progress.beats) == (WorkerProgress().told, 0)
    assert line in progress.output.kept()


def test_steps_are_read_from_split_lines_and_progress_bars():
    progress = CommandProgress(r"^step ([\d,]+)")
    for data in (b"step 1\rstep 2\rst", b"ep 27,", b"255"):
        progress.take_output(data)
    assert progress.told.steps == 27_255


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.binary(max_size=12), st.booleans())))
def test_the_saved_log_always_equals_the_kept_output(writes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(output, "HEAD_BYTES", 10)
        patch.setattr(output, "TAIL_BYTES", 10)
        kept, file, everything = output.Output(), bytearray(), b""
        for data, save in [*writes, (b"", True)]:
            kept.add(data)
            everything += data
            if save and (change := kept.unsaved()):
                file[change[0] : change[0] + len(change[1])] = change[1]
        assert file == kept.kept()
        assert (file[:10], file[-10:]) == (everything[:10], everything[-10:])


def test_the_runner_imports_nothing_that_windows_lacks():
    # The libraries come first, since they ask which system this is.
    lacking = dict.fromkeys(["fcntl", "resource", "pwd", "termios"])
    code = f"import filelock, psutil, sys; sys.modules |= {lacking}; import repro.runner.run"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
