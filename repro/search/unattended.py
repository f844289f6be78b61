"""Bisect with nobody watching. Every step is saved first, so a reboot may come at any moment."""

import os
import secrets
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from repro.common.errors import InputError
from repro.common.versions import by_name
from repro.common.wording import inert
from repro.isolation.progress import Progress
from repro.isolation.spawning import spawn
from repro.isolation.supervisor import NO_LIMITS, supervise
from repro.records.journal import ANOTHER_COPY
from repro.search.bisect import Bisect, Entry, Pending, Standing, standing
from repro.search.switching import RebootPendingError, Switch
from repro.store.finding import load_runs
from repro.store.run import Run

_FEWEST_ATTEMPTS = 4


@dataclass(frozen=True)
class Unattended:
    folder: Path
    switch: Switch | None  # without one, each run replaces the package for itself
    run_options: Sequence[str]
    say: Callable[[str], None]

    def search(self, search: Bisect) -> Standing:
        if self.switch and not (
            search.return_to or search.pending or (self.folder / "runs").exists()
        ):
            self.switch.note_start(search)
        while True:
            self._collect(search)
            now = standing(search)
            if not now.version:
                if self.switch:
                    self.switch.go_back(search)
                return now
            self.say(now.message)
            if problem := self.switch and self.switch.switch_to(now.version, search):
                self._skip(now.version, problem, search)
            else:
                self._attempt(now.version, now.attempts or 1, search)

    def _skip(self, version: str, problem: str, search: Bisect) -> None:
        self.say(f"skipping {version}: {problem}")
        search.entries.append(Entry(version=version, skipped=True, note=problem))
        search.pending = None
        search.save(self.folder)

    def _attempt(self, version: str, attempts: int, search: Bisect) -> None:
        results = f"runs/{len(search.entries) + 1:03}-{secrets.token_hex(2)}"
        search.pending = Pending(version, results=results)
        search.save(self.folder)
        if not any(entry.failed for entry in search.entries):
            # Every case makes them all, and it is not known yet which of the cases can fail.
            attempts = min(attempts, max(_FEWEST_ATTEMPTS, search.totals()[version]["passed"]))
        # A new interpreter, so that nothing loaded before the switch is in it.
        command = [sys.executable, "-m", "repro", "run", "-q", *self.run_options]
        command += [] if self.switch else [f"--with={search.package}=={version}"]
        command += [f"--repeat={attempts}", "--until-failure"]
        command.append(f"--results={self.folder / results}")
        for case, key in search.breaks[:1]:
            command += [f"--case={case}", f"--draw={key.partition(': ')[2]}"]
        if search.chased and not search.chased.needs_check:
            command.append("--no-check")
        (self.folder / results).mkdir(parents=True)  # a refusal is stored only in a folder
        progress = Progress()
        progress.output.echo = self._show_downloads
        code = supervise(spawn(command, os.environ, has_events=False), progress, NO_LIMITS).code
        said = progress.output.kept().decode(errors="replace").strip()
        if code == 2:
            raise RebootPendingError("the run was interrupted; run this command again")
        runs = load_runs(self.folder / results)
        if refused := [run for run in runs if search.package in by_name(run.unavailable)]:
            self._skip(version, str(refused[0].stopped).removeprefix("unavailable: "), search)
        elif code not in (0, 1) or not runs:
            raise InputError(f"the cases could not be run (exit {code}):\n{inert(said[-2000:])}")

    def _show_downloads(self, output: bytes) -> None:
        for line in output.decode(errors="replace").splitlines():
            if line.startswith("Downloading "):
                self.say(f"  {line}")

    def _collect(self, search: Bisect) -> None:
        """Count the last round, however it ended."""
        if not (search.pending and search.pending.results):
            return
        version = search.pending.version
        for run in load_runs(self.folder / search.pending.results):
            if search.package and (problem := _not_loaded(run, search.package, version)):
                self._skip(version, problem, search)
            elif any(attempt.ran for attempt in run.attempts):
                entry = search.record_run(version, run)
                self.say(f"  {entry.passed} passed, {entry.failed} failed, {entry.other} other")
            elif run.retired_a_gpu:
                search.entries.append(Entry(version=version, other=1, note=run.name))
            elif run.closed and (refused := [a for a in run.attempts if a.fails_run]):
                self._skip(version, refused[0].reason or "nothing ran", search)
        search.pending = None
        search.save(self.folder)


def _not_loaded(run: Run, package: str, version: str) -> str | None:
    ran = [attempt for attempt in run.attempts if attempt.ran]
    if any(attempt.loaded.get(package) == ANOTHER_COPY for attempt in ran):
        return "another copy of it was loaded"
    for loaded in {attempt.loaded.get(package, version) for attempt in ran}:
        if Version(Version(loaded).public) != Version(version):
            return f"it is not on offer for these cases, which got {loaded}"
    # A crash may come before a program can say what it has loaded.
    unused = all(package not in a.loaded and a.outcome in ("passed", "fallback") for a in ran)
    return "no case loaded it" if ran and unused else None
