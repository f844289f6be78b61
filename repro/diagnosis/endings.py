"""Name how a process ended."""

import signal
import sys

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


def _is_signal(code: int) -> bool:
    return sys.platform != "win32" and -signal.NSIG < code < 0


def _is_ntstatus(code: int) -> bool:
    """Signed or unsigned. `exit(-1)` gives 0xFFFFFFFF, which is no status."""
    return 0x80000000 <= code & 0xFFFFFFFF < 0xF0000000
