"""Follow a watched program's calls and steps, and find the call in which it died."""

import copy
import re
import threading
import time
from dataclasses import replace as with_fields
from pathlib import Path

from msgspec.structs import replace

from repro.isolation.steps import CommandProgress
from repro.records.journal import Watched
from repro.records.observed import Told
from repro.watch.calls import by_layer, layer_of, size_of
from repro.watch.hangs import stuck_processes
from repro.watch.processes import Activity, Death, WatchedProcess, first_to_die, likeliest
from repro.worker import protocol
from repro.worker.protocol import Call

_MOST_CALLS, _MOST_NOTES, _MOST_DIFFERENCES = 100, 8, 2000
_LOADER_DIED = re.compile(
    rb"DataLoader worker \(pid.*\) (is killed by signal|exited unexpectedly)"
    rb"|ERROR: Unexpected [\w -]+ encountered in worker"
)
_ENDED_BY_TORCHRUN = re.compile(rb"Sending process (\d+) closing signal")
_OF_THE_GPU = re.compile(r"(?i)cudnn|cublas|cuda[ _](error|out of memory)|ResourceExhaustedError")


def _with_call(watched: Watched, activity: Activity | None) -> Watched:
    if not activity:
        return watched
    return replace(
        watched,
        in_flight=activity.calls,
        compiled=activity.compiled,
        capture=activity.capture,
        returned=activity.returned,
        backward=activity.backward and not activity.returned,
    )


class WatchedProgress(CommandProgress):
    """Steps are those of the slowest process's optimizers, unless there is a pattern for them."""

    def __init__(self, pattern: str | None) -> None:
        self._chains: dict[tuple[Call, ...], tuple[Call, ...]] = {}  # the largest, by its layers
        self._differences: dict[tuple[str, str], protocol.Differed] = {}
        super().__init__(pattern, protocol.Event.__subclasses__())
        self._counts_steps = pattern is None
        self._calls: dict[Call, None] = {}
        self._processes: dict[int, WatchedProcess] = {}
        self._mutex = threading.RLock()
        self._facts = Watched()  # those that do not depend on who died
        self._at_cell_error: WatchedProcess | None = None
        self.told.phase, self.told.watched = "startup", self._facts

    def take_event(self, event: object) -> None:
        super().take_event(event)
        with self._mutex:
            pid, thread = self.origin
            process = self._processes.get(pid) or self._processes.setdefault(
                pid, WatchedProcess(pid)
            )
            self._take(event, process, thread)
            process.calls += isinstance(event, protocol.Calling)
        self.beats += 1

    def _take(self, event: object, process: WatchedProcess, thread: int) -> None:
        told = self.told
        match event:
            case protocol.Calling(calls, compiled, backward, layer) if calls:
                new = [] if backward else [call for call in calls if call not in self._calls]
                activity = Activity(
                    calls, compiled, backward, self.beats, unconfirmed=new, layer=layer
                )
                process.note_call(thread, activity)
                told.phase = "training"
                if new:
                    full = self._facts.more_calls or not self._keep(new)
                    self._facts = replace(self._facts, framework=new[-1].framework, more_calls=full)
            case protocol.Returned(cudnn) if thread in process.threads:
                activity = process.threads[thread]
                is_new = not activity.returned
                self._confirm(activity, cudnn)
                for chain in process.chains(activity) if is_new else ():
                    self._keep_chain(chain)
            case protocol.Captured(file) if thread in process.threads:
                process.threads[thread].capture = Path(file).name
            case protocol.BadValue(what) if not self._facts.bad_value:
                self._facts = replace(self._facts, bad_value=f"at step {process.steps:,}, {what}")
            case protocol.Optimized(optimizer):
                process.note_step(optimizer)
                if self._counts_steps:
                    told.steps = min(each.steps for each in self._processes.values() if each.steps)
                    told.phase = "training"
            case protocol.NotFinite(ago):
                step = [0, *process.recent][max(-1 - ago, -1 - len(process.recent))]
                if "weights-finite" not in (each.property for each in told.broken):
                    self._broke(protocol.Broken("weights-finite", f"first at step {step:,}"))
                    told.steps, self._counts_steps = (
                        step if self._counts_steps else told.steps,
                        False,
                    )
            case protocol.Broken() if event.property not in (each.property for each in told.broken):
                self._broke(event)
            case protocol.Unchecked(what) if len(self._facts.unchecked) < _MOST_NOTES:
                notes = dict.fromkeys([*self._facts.unchecked, what])
                self._facts = replace(self._facts, unchecked=tuple(notes))
            case protocol.Snapped(file) if file not in self._facts.snapshots:
                self._facts = replace(self._facts, snapshots=(*self._facts.snapshots, file))
            case protocol.Differed(name, part):
                before = self._differences.get((name, part), event)
                worst = max(before, event, key=lambda each: each.difference / each.limit)
                self._differences[name, part] = worst
            case protocol.Importing(framework, interpreter) if not self._calls:
                self._facts = replace(self._facts, framework=framework, interpreter=interpreter)
            case protocol.Joined(dump, rank):
                process.join(dump, rank)
            case protocol.Leaving(failed, frame):
                for other in self._processes.values() if failed else ():
                    other.look()  # one that is gone already died before this one
                process.has_left = True
                if not (process.death and process.death.signal):
                    process.death = Death(time.time(), frame=frame) if failed else None
            case protocol.InCell(number, first_line):
                process.cell = f"code cell {number} ({first_line})"
            case protocol.CellFailed(error) if _OF_THE_GPU.search(error):
                self.output.add(f"\n{process.cell} raised {error}\n".encode())
                if not self._facts.cell_error:
                    self._facts = replace(self._facts, cell=process.cell, cell_error=error)
                    self._at_cell_error = copy.deepcopy(with_fields(process, _exit_code=int))
            case protocol.Stopped() if not told.broken:
                told.stopped = event
            case protocol.HookFailed(error):
                self._facts = replace(self._facts, hook_error=error)

    def _broke(self, broken: protocol.Broken) -> None:
        self.told.broken.append(broken)
        self.told.stopped = protocol.Stopped("wrong-result", str(self.told.broken[0]), "training")

    def _keep_chain(self, chain: tuple[Call, ...]) -> None:
        key = tuple(map(layer_of, chain))
        if key in self._chains or len(self._chains) < _MOST_CALLS:
            self._chains[key] = max(
                self._chains.get(key, chain), chain, key=lambda c: size_of(c[0])
            )

    def _confirm(self, activity: Activity, cudnn: bool | None) -> None:
        actual = tuple(call.with_cudnn(cudnn) for call in activity.calls)
        if actual != activity.calls:
            for call in activity.unconfirmed:
                self._calls.pop(call, None)
            self._keep(list(actual))
        activity.calls, activity.returned = actual, True

    def look(self, last: bool) -> None:
        with self._mutex:
            processes = list(self._processes.values())
            for process in processes:
                process.look(last)
                if last and process.dumped:
                    self.output.add(process.dumped.encode())
            if last:
                begun = {key[:-1] for key in self._chains}
                whole = tuple(chain for key, chain in self._chains.items() if key not in begun)
                differences = tuple(self._differences.values())[:_MOST_DIFFERENCES]
                self._facts = replace(self._facts, chains=whole, differences=differences)
            self.told.watched = self._summary(processes, last)

    def locate_hang(self, told: Told) -> None:
        with self._mutex:
            if told.watched and (stuck := stuck_processes(list(self._processes.values()))):
                (first, frame), *others = stuck
                waiting = tuple(
                    f"rank {p.rank}, {at}" for p, at in others[:8] if p.rank is not None
                )
                watched = replace(told.watched, rank=first.rank, frame=frame, waiting=waiting)
                told.watched = _with_call(watched, first.fatal_activity())

    def _summary(self, processes: list[WatchedProcess], last: bool) -> Watched:
        """The fatal call is that of the process and thread that died first."""
        ended = _ENDED_BY_TORCHRUN.findall(self.output.kept()) if last else []
        first = first_to_die(processes, set(map(int, ended)))
        death = first and first.death
        if not (death and death.signal):
            first = self._at_cell_error or first
            if last and _LOADER_DIED.search(self.output.kept()):
                return replace(self._facts, in_loader=True)
        watched = self._facts
        if first:
            activity, death = first.fatal_activity(), first.death or Death(0)
            watched = replace(watched, rank=first.rank, signal=death.signal, frame=death.frame)
        else:
            activity = likeliest([a for each in processes for a in each.threads.values()])
        cells = (each.cell for each in [*filter(None, [first]), *processes])
        return _with_call(replace(watched, cell=next(filter(None, cells), None)), activity)

    def _keep(self, calls: list[Call]) -> bool:
        """False if one had to go: the smallest of the layer that has the most."""
        if not calls:
            return True
        self._calls |= dict.fromkeys(calls)
        fitted = len(self._calls) <= _MOST_CALLS
        while len(self._calls) > _MOST_CALLS:
            commonest = max(by_layer(list(self._calls)), key=len)
            del self._calls[min(commonest, key=size_of)]
        self.told.calls = list(self._calls)
        return fitted
