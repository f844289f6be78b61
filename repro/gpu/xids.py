"""The driver's errors in the system's log: Xids on Linux, and the event log on Windows."""

import contextlib
import os
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple
from xml.etree import ElementTree

# What a process can bring on itself. Any other Xid means trouble for everyone on the card.
_SOFTWARE = {8, 13, 31, 43, 45}
_LINE = re.compile(
    rb"NVRM: Xid \((?:PCI:)?([0-9a-f:]+)[.\d]*(?: GPU-I:(\d+))?[^)\n]*\): (\d+),(?: pid=(\d+))?",
    re.I,
)
KERNEL_LOG = "/dev/kmsg"
_QUERY = (
    "*[System[Provider[@Name='nvlddmkm' or @Name='Display'] "
    "and TimeCreated[timediff(@SystemTime) <= {}]]]"
)
_CARD = re.compile(r"GPUID: ?([0-9a-f]+)", re.I)  # its bus, and then two digits for its device
_RESET = "4101"
_PATIENCE = 30.0


class Xid(NamedTuple):
    number: int
    at: float  # seconds since the epoch
    pid: int | None = None
    instance: int | None = None  # the MIG instance that it came from


class KernelLog:
    """Follows the log from now on."""

    def __init__(self, path: str, bus: str | None) -> None:
        self.xids: list[Xid] = []
        self._bus, self._unread = bus and bus_address(bus), b""
        self._file: int | None = None
        # Under WSL the driver lives in Windows, so this kernel's log is readable and has no Xid.
        can_have_xids = path != KERNEL_LOG or os.path.exists("/proc/driver/nvidia")
        with contextlib.suppress(OSError):
            if bus and can_have_xids:
                self._file = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0))
                os.lseek(self._file, 0, os.SEEK_END)
        self.readable = self._file is not None

    def poll(self) -> None:
        while self._file is not None and self.readable:
            try:
                data = os.read(self._file, 2**16)
            except BrokenPipeError:  # /dev/kmsg wrapped around; it goes on at the oldest line
                continue
            except OSError as error:
                self.readable = isinstance(error, BlockingIOError)
                return
            if not data:
                return
            lines, _, self._unread = (self._unread + data).rpartition(b"\n")
            for bus, instance, number, pid in _LINE.findall(lines):
                if bus_address(bus.decode()) == self._bus:
                    source = [int(each) if each else None for each in (pid, instance)]
                    self.xids.append(Xid(int(number), time.time(), *source))

    def close(self) -> None:
        self.poll()
        if self._file is not None:
            os.close(self._file)
            self._file = None


def bus_address(bus: str) -> tuple[int, ...]:
    """NVML writes 00000000:01:00.0 and the kernel 0000:01:00."""
    return tuple(int(part, 16) for part in bus.partition(".")[0].split(":"))


def merge(from_kernel: list[Xid], from_nvml: list[Xid]) -> list[Xid]:
    """Both sources see the same Xid, and only the kernel's line can name a process."""
    unmatched = Counter(xid.number for xid in from_kernel)
    merged = list(from_kernel)
    for xid in from_nvml:
        unmatched[xid.number] -= 1
        if unmatched[xid.number] < 0:
            merged.append(xid)
    return merged


def is_excused(
    xid: Xid, foreign_pids: Collection[int], killed_at: float | None, instance: int | None = None
) -> bool:
    if xid.number not in _SOFTWARE:
        return False
    after_our_kill = killed_at is not None and xid.at >= killed_at
    in_another_instance = instance is not None and xid.instance not in (None, instance)
    return xid.pid in foreign_pids or after_our_kill or in_another_instance


class Event(NamedTuple):
    at: float  # seconds since the epoch
    text: str


def events_since(began: float, bus: str | None) -> list[Event] | None:
    """None if the log cannot be read."""
    query = _QUERY.format(int(1000 * (time.time() - began + _PATIENCE)))
    command = [shutil.which("wevtutil") or "wevtutil", "qe", "System", f"/q:{query}"]
    with contextlib.suppress(OSError, subprocess.SubprocessError, ElementTree.ParseError):
        xml = subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=_PATIENCE)
        # All that is read is ASCII, whatever the code page.
        return [each for each in read_events(xml.decode("latin-1"), bus) if each.at >= began]
    return None


def read_events(xml: str, bus: str | None) -> Iterator[Event]:
    """NVIDIA's errors and warnings, but for those that name another card."""
    for event in ElementTree.fromstring(f"<all>{xml}</all>"):
        provider, created = event.find(".//{*}Provider"), event.find(".//{*}TimeCreated")
        if provider is None or created is None:
            continue
        number = event.findtext(".//{*}EventID")
        data = ", ".join(" ".join((d.text or "").split()) for d in event.iterfind(".//{*}Data"))
        at = datetime.fromisoformat(created.attrib["SystemTime"]).timestamp()
        card = _CARD.search(data)
        if card and bus and int(card[1], 16) >> 8 & 0xFF != bus_address(bus)[1]:
            continue
        name, level = provider.get("Name"), event.findtext(".//{*}Level")
        if name == "Display" and number == _RESET and "nvlddmkm" in data:
            yield Event(at, f"Display event {number}: nvlddmkm stopped responding, and was reset")
        elif name == "nvlddmkm" and level in ("1", "2", "3"):
            yield Event(at, f"nvlddmkm event {number}: {data.strip(', ')[:200]}")
