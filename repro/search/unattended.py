"""Bisect with nobody watching. Every step is saved first, so a reboot may come at any moment."""

import os
import secrets
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from repro.errors import InputError, ReproError
from repro.gpu.devices import machine
from repro.isolation.progress import Progress
from repro.isolation.spawning import spawn
from repro.isolation.supervisor import NO_LIMITS, supervise
from repro.search.bisect import Bisect, Entry, Pending, Standing, standing
from repro.stacks.environment import Environments
from repro.stacks.install import survey
from repro.store.finding import find_runs
from repro.store.run import load_run
from repro.versions import same_version
from repro.vocabulary import FRAMEWORKS, Framework
from repro.wording import inert

# A switch command exits with this to say that a reboot is on its way.
REBOOTING = 75
_MAX_SWITCHES = 2


class RebootPendingError(ReproError):
    exit_code = REBOOTING


@dataclass(frozen=True)
class Unattended:
    folder: Path
    switch: Sequence[str]
    loaded: Callable[[], set[str]]  # the versions in use, asked of a fresh process
    run_options: Sequence[str]
    say: Callable[[str], None]

    def search(self, search: Bisect) -> Standing:
        if not (search.return_to or search.pending or (self.folder / "runs").exists()):
            self._note_start(search)
        while True:
            self._collect(search)
            now = standing(search)
            if not now.version:
                self._go_back(search)
                return now
            self.say(now.message)
            if problem := self._switch_to(now.version, search):
                self.say(f"skipping {now.version}: {problem}")
                search.entries.append(Entry(version=now.version, skipped=True, note=problem))
                search.pending = None
                search.save(self.folder)
            else:
                self._attempt(now.version, now.attempts or 1, search)

    def _note_start(self, search: Bisect) -> None:
        if len(loaded := self.loaded()) == 1 and not standing(search).done:
            (version,) = loaded
            listed = [each for each in search.versions if same_version(each, version)]
            search.return_to = listed[0] if listed else version
            search.save(self.folder)

    def _go_back(self, search: Bisect) -> None:
        """The last version tried is as likely as not a bad one."""
        version = search.return_to
        if version and (problem := self._switch_to(version, search)):
            self.say(f"COULD NOT GO BACK to {version}, on which the search started: {problem}")
        elif version:
            self.say(f"back on {version}, on which the search started")
        search.return_to = search.pending = None
        search.save(self.folder)
        totals = search.totals()
        for each in sorted(self.loaded()) or ["nothing"]:
            failed = any(totals[v]["failed"] for v in search.versions if same_version(v, each))
            self.say(f"{each} is loaded now{', AND IT SHOWED THE FAILURE' if failed else ''}")

    def _switch_to(self, version: str, search: Bisect) -> str | None:
        """None once it is loaded, or else why it is not."""
        pending = search.pending
        switches = pending.switches if pending and pending.version == version else 0
        # A switch that was cut off may have left half an install that reports the new version.
        cut_off = switches > 0 and not (pending and pending.switched)
        # A command that reboots before it can exit is cut off every time.
        if (not cut_off or switches >= _MAX_SWITCHES) and self._is_loaded(version, search):
            return None
        if switches >= _MAX_SWITCHES:
            return "it is still not loaded after a restart"
        search.pending = Pending(version, switches + 1)
        search.save(self.folder)
        code = self._call_switch(version)
        if code not in (0, REBOOTING):
            return f"the switch command exited {code}"
        search.pending = Pending(version, switches + 1, switched=True)
        search.save(self.folder)
        if code == REBOOTING:
            raise RebootPendingError("waiting for the reboot; run this command again after it")
        if self._is_loaded(version, search):
            return None
        found = ", ".join(sorted(self.loaded()))
        return f"{found} is loaded instead" if found else "nothing loads; try `repro doctor`"

    def _call_switch(self, version: str) -> int:
        command = [part.replace("{version}", version) for part in self.switch]
        if command == list(self.switch):
            command.append(version)
        try:
            code = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode
        except OSError as error:
            raise InputError(f"--switch: cannot start {command[0]!r}: {error.strerror}") from None
        if code < 0:  # as at a shutdown, which is no verdict on the version
            raise RebootPendingError("the switch command was killed; run this command again")
        return code

    def _is_loaded(self, version: str, search: Bisect) -> bool:
        loaded = self.loaded()
        for each in loaded:
            alike = [known for known in search.versions if same_version(known, each)]
            if len(alike) > 1:
                raise InputError(f"{each} is loaded, which could be {' or '.join(alike)}; keep one")
        return bool(loaded) and all(same_version(version, each) for each in loaded)

    def _attempt(self, version: str, attempts: int, search: Bisect) -> None:
        results = f"runs/{len(search.entries) + 1:03}-{secrets.token_hex(2)}"
        search.pending = Pending(version, results=results)
        search.save(self.folder)
        # A new interpreter, so that nothing loaded before the switch is in it.
        command = [sys.executable, "-m", "repro", "run", "-q", *self.run_options]
        command += [f"--repeat={attempts}", f"--results={self.folder / results}"]
        if search.chased and not search.chased.needs_check:
            command.append("--no-check")
        progress = Progress()
        code = supervise(spawn(command, os.environ, has_events=False), progress, NO_LIMITS).code
        if code == 2:
            raise RebootPendingError("the run was interrupted; run this command again")
        if code not in (0, 1) or not find_runs(self.folder / results):
            said = progress.output.kept().decode(errors="replace").strip()
            raise InputError(f"the cases could not be run (exit {code}):\n{inert(said[-2000:])}")

    def _collect(self, search: Bisect) -> None:
        """Count the last round, however it ended."""
        if not (search.pending and search.pending.results):
            return
        for folders in find_runs(self.folder / search.pending.results):
            run = load_run(folders)
            if any(attempt.ran for attempt in run.attempts):
                entry = search.record_run(search.pending.version, run)
                self.say(f"  {entry.passed} passed, {entry.failed} failed, {entry.other} other")
            elif run.retired_a_gpu:
                search.entries.append(Entry(version=search.pending.version, other=1, note=run.name))
        search.pending = None
        search.save(self.folder)


def loaded_versions(component: str, environments: Environments, only: Framework | None) -> set[str]:
    if component == "driver":
        machine.cache_clear()
        return {machine().driver or ""} - {""}
    found = set()
    for framework in [only] if only else FRAMEWORKS:
        if component in ("cudnn", framework):
            install = survey(environments.named(framework), deep=True)
            found.add(install.cudnn_version if component == "cudnn" else install.facts.version)
    return set(filter(None, found))
