"""Watch GPUs for the length of one attempt."""

import contextlib
import math
import os
import subprocess
import sys
import threading
import time
from functools import cache
from itertools import chain
from typing import Any

import msgspec
import psutil
from msgspec.structs import asdict

from repro.gpu import child, messages
from repro.gpu.messages import Gpu, Quantity, Sighting
from repro.gpu.xids import KERNEL_LOG, Event, KernelLog, Xid, events_since, is_excused, merge
from repro.records.journal import GpuReadings

_PATIENCE = 10.0
_START_PATIENCE = 30.0  # a card without persistence mode starts slowly
_MOST_XIDS, _MOST_EVENTS = 10_000, 10
_DECODER: msgspec.json.Decoder[Sighting] = msgspec.json.Decoder(Sighting)
_THROTTLING = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}


class Monitors:
    """All the cards of an attempt, as one."""

    def __init__(self, gpus: list[Gpu], kernel_log: str) -> None:
        self._each = [Monitor(gpu, kernel_log) for gpu in gpus]
        self.used_bytes = self._each[0].used_bytes

    def poll(self) -> None:
        for monitor in self._each:
            monitor.kernel_log.poll()

    def close(self) -> None:
        for monitor in self._each:
            monitor.close()

    def readings(self, killed_at: float | None) -> GpuReadings:
        """Of each quantity, the worst."""
        every = [asdict(monitor.readings(killed_at)) for monitor in self._each]
        worst: dict[str, Any] = {}
        for name in every[0]:
            if values := [each[name] for each in every if each[name] not in (None, msgspec.UNSET)]:
                is_list = isinstance(values[0], list)
                worst[name] = list(dict.fromkeys(chain(*values))) if is_list else max(values)
        if not all(each["xid_sources"] for each in every):
            worst["xid_sources"] = []
        return GpuReadings(**worst)


class Monitor:
    def __init__(self, gpu: Gpu, kernel_log: str) -> None:
        self.kernel_log = KernelLog(kernel_log, gpu.bus)
        self._first: dict[Quantity, int] = {}
        self._last: dict[Quantity, int] = {}
        self._peak: dict[Quantity, int] = {}
        self._gpu, self._began = gpu, time.time()
        self._has_event_log = sys.platform == "win32" and kernel_log == KERNEL_LOG
        self._events: list[Event] | None = None
        self._foreign: list[int] | None = None
        self._held: dict[int, int | None] | None = None
        self._is_ours = cache(_descends_from_us)
        self._lost: str | None = None
        self._xids_watched = False
        self._throttling = 0
        self._xids: list[Xid] = []
        self._ready = threading.Event()
        self._child = subprocess.Popen(
            [*child.COMMAND, "watch", gpu.uuid],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self._ready.wait(_START_PATIENCE)
        # Only a process that was on the card before the attempt began is provably foreign.
        self._foreign = None if self._held is None else sorted(self._held)

    def used_bytes(self) -> int | None:
        """What the attempt's own processes hold. The card's total may be a hidden neighbour's.

        In a container NVML gives the host's process ids, so none is found to be ours.
        """
        new = {pid: n for pid, n in (self._held or {}).items() if pid not in (self._foreign or [])}
        return sum(held or 0 for pid, held in new.items() if self._is_ours(pid)) or None

    def close(self) -> None:
        assert self._child.stdin
        self._child.stdin.close()
        self._reader.join(_PATIENCE)
        self._child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in the driver
            self._child.wait(1)
        self.kernel_log.close()
        if self._has_event_log:
            self._events = events_since(self._began, self._gpu.bus)

    def readings(self, killed_at: float | None) -> GpuReadings:
        xids = merge(self.kernel_log.xids, self._xids)
        foreign = self._foreign or []
        excused = [xid for xid in xids if is_excused(xid, foreign, killed_at, self._gpu.instance)]
        sources = {"NVML": self._xids_watched, "kernel log": self.kernel_log.readable}
        sources["event log"] = self._events is not None
        events = [each.text for each in self._events or [] if each.at < (killed_at or math.inf)]
        return GpuReadings(
            events=list(dict.fromkeys(events))[:_MOST_EVENTS] or msgspec.UNSET,
            peak_bytes=self._peak.get("used_bytes"),
            temperature=self._peak.get("temperature"),
            throttling=[name for bit, name in _THROTTLING.items() if self._throttling & bit],
            ecc_corrected=self._rise("ecc_corrected"),
            ecc_uncorrected=self._rise("ecc_uncorrected"),
            other_processes=self._foreign,
            xids=sorted({xid.number for xid in xids if xid not in excused}),
            excused_xids=sorted({xid.number for xid in excused}),
            xid_sources=[name for name, worked in sources.items() if worked],
            lost=self._lost,
        )

    def _rise(self, name: Quantity) -> int | None:
        return max(0, self._last[name] - self._first[name]) if name in self._last else None

    def _read(self) -> None:
        assert self._child.stdout
        with self._child.stdout:
            for line in self._child.stdout:
                with contextlib.suppress(ValueError):  # libraries print too
                    self._take(_DECODER.decode(line))
        self._ready.set()

    def _take(self, sighting: Sighting) -> None:
        match sighting:
            case messages.Reading("throttling", bits):
                self._throttling |= bits
            case messages.Reading(quantity, value):
                self._first.setdefault(quantity, value)
                self._last[quantity] = value
                self._peak[quantity] = max(value, self._peak.get(quantity, 0))
            case messages.Processes(held):
                self._held = held
            case messages.XidSeen(number, at, instance) if len(self._xids) < _MOST_XIDS:
                self._xids.append(Xid(number, at, instance=instance))
            case messages.Gone(why):
                self._lost = why
            case messages.XidsWatched():
                self._xids_watched = True
            case messages.Ready():
                self._ready.set()


def _descends_from_us(pid: int) -> bool:
    try:
        return any(parent.pid == os.getpid() for parent in psutil.Process(pid).parents())
    except (psutil.Error, ValueError, OverflowError):
        return False
