"""Name how a process ended."""

import re
import signal
from typing import Literal

Limit = Literal["total", "startup", "stall", "check"]
_TIMEOUTS: dict[Limit, str] = {
    "total": "timeout",
    "startup": "start-up timeout",
    "stall": "stall timeout",
    "check": "check timeout",
}
# A matrix is read on Windows too, whose signal module lacks most of these.
_SIGNALS = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM XCPU XFSZ SYS"
_STOPS = ["SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU"]
_NO_PROGRAM = re.compile(rb"can't open file '|No module named ")
_NTSTATUS = {
    0x80000003: "BREAKPOINT",
    0xC0000005: "ACCESS_VIOLATION",
    0xC0000017: "NO_MEMORY",
    0xC000001D: "ILLEGAL_INSTRUCTION",
    0xC0000094: "INTEGER_DIVIDE_BY_ZERO",
    0xC00000FD: "STACK_OVERFLOW",
    0xC0000135: "DLL_NOT_FOUND",
    0xC0000139: "ENTRYPOINT_NOT_FOUND",
    0xC000013A: "CONTROL_C_EXIT",
    0xC0000374: "HEAP_CORRUPTION",
    0xC0000409: "STACK_BUFFER_OVERRUN",  # also what abort() gives
}


def is_crash(code: int) -> bool:
    return _is_signal(code) or _is_ntstatus(code)


def name_ending(code: int) -> str:
    if _is_signal(code):
        return next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    if _is_ntstatus(code):
        status = code & 0xFFFFFFFF
        return f"0x{status:08X}" + (f" STATUS_{_NTSTATUS[status]}" if status in _NTSTATUS else "")
    return f"exit {code}"


def name_timeout(limit: Limit, stopped_by: int | None = None) -> str:
    return _TIMEOUTS[limit] + (f" after {name_ending(-stopped_by)}" if stopped_by else "")


def known_endings() -> list[str]:
    """All but the numbered ones."""
    signals = {*(f"SIG{name}" for name in _SIGNALS.split()), *signal.Signals.__members__}
    stopped = [f"{name} after {stop}" for name in _TIMEOUTS.values() for stop in _STOPS]
    return [*sorted(signals), *_TIMEOUTS.values(), *stopped, *map(name_ending, _NTSTATUS)]


def spelled_out(typed: str) -> str | None:
    """The ending that a user means, as attempts name it. None if there is no such ending."""
    text = " ".join(typed.lower().split())
    if re.fullmatch(r"exit -?\d+|signal \d+", text):
        return text
    if re.fullmatch(r"0x[89a-e][0-9a-f]{7}", text):
        return name_ending(int(text, 16))
    return next((each for each in known_endings() if each.lower() == text), None)


def never_started(code: int, output: bytes) -> bool:
    """Whether the system, a shell or Python says that the program is not there to be run."""
    return code in (126, 127) or (code > 0 and bool(_NO_PROGRAM.search(output[-500:])))


def _is_signal(code: int) -> bool:
    return -signal.NSIG < code < 0


def _is_ntstatus(code: int) -> bool:
    """Signed or unsigned. `exit(-1)` gives 0xFFFFFFFF, which is no status."""
    return 0x80000000 <= code & 0xFFFFFFFF < 0xF0000000
