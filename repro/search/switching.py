"""Get a bisect's next version with the user's own command."""

import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from repro.common.errors import InputError, ReproError, suggest
from repro.common.versions import same_version
from repro.gpu.devices import machine
from repro.outcomes.vocabulary import DEFAULT_FRAMEWORKS, Framework
from repro.search.bisect import Bisect, Pending, standing
from repro.stacks.environment import Environments
from repro.stacks.install import survey
from repro.worker.frameworks import TRAITS

# A switch command exits with this to say that a reboot is on its way.
REBOOTING = 75
_MAX_SWITCHES = 2
_WINDOWS_ENDED_IT = (0x40010004, 0xC000013A, 0xC000026B)


class RebootPendingError(ReproError):
    exit_code = REBOOTING


@dataclass(frozen=True)
class Switch:
    folder: Path
    switch: Sequence[str]
    loaded: Callable[[], set[str]]  # the versions in use, asked of a fresh process
    say: Callable[[str], None]

    def note_start(self, search: Bisect) -> None:
        if len(loaded := self.loaded()) == 1 and not standing(search).done:
            (version,) = loaded
            listed = [each for each in search.versions if same_version(each, version)]
            search.return_to = listed[0] if listed else version
            search.save(self.folder)

    def go_back(self, search: Bisect) -> None:
        """The last version tried is as likely as not a bad one."""
        version = search.return_to
        if version and (problem := self.switch_to(version, search)):
            self.say(f"COULD NOT GO BACK to {version}, on which the search started: {problem}")
        elif version:
            self.say(f"back on {version}, on which the search started")
        search.return_to = search.pending = None
        search.save(self.folder)
        totals = search.totals()
        for each in sorted(self.loaded()) or ["nothing"]:
            failed = any(totals[v]["failed"] for v in search.versions if same_version(v, each))
            self.say(f"{each} is loaded now{', AND IT SHOWED THE FAILURE' if failed else ''}")

    def switch_to(self, version: str, search: Bisect) -> str | None:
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
        is_batch = sys.platform == "win32" and command[0].lower().endswith((".cmd", ".bat"))
        if is_batch and re.search(r'[&|<>^%!"()]', version):  # no quoting is safe from cmd.exe
            raise InputError(f"--switch: a batch file cannot be given the version {version!r}")
        try:
            code = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode
        except OSError as error:
            raise InputError(f"--switch: cannot start {command[0]!r}: {error.strerror}") from None
        if (
            code < 0 or code in _WINDOWS_ENDED_IT
        ):  # as at a shutdown, which is no verdict on the version
            raise RebootPendingError("the switch command was killed; run this command again")
        return code

    def _is_loaded(self, version: str, search: Bisect) -> bool:
        loaded = self.loaded()
        for each in loaded:
            alike = [known for known in search.versions if same_version(known, each)]
            if len(alike) > 1:
                raise InputError(f"{each} is loaded, which could be {' or '.join(alike)}; keep one")
        return bool(loaded) and all(same_version(version, each) for each in loaded)


def switch_command(typed: str) -> list[str]:
    if sys.platform == "win32" and Path(typed).is_file():  # its shell has taken the quotes off
        typed = f'"{typed}"'
    words = shlex.shlex(typed, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape, words.quotes = "", '"'
    try:
        command = list(words)
    except ValueError as error:
        raise InputError(f"--switch: {error}") from None
    if command and command[0].lower().endswith(".ps1"):
        command = ["powershell", "-NoProfile", "-ExecutionPolicy", "Bypass", "-File", *command]
    # Windows itself would look only for an .exe.
    return [shutil.which(command[0]) or command[0], *command[1:]] if command else []


def loaded_versions(component: str, environments: Environments, only: Framework | None) -> set[str]:
    if component == "driver":
        machine.cache_clear()
        return {machine().driver or ""} - {""}
    known = {"cudnn"}.union(*(traits.packages for traits in TRAITS.values()))
    if component not in known:
        raise InputError(f"--component {component}: {suggest(component, {'driver', *known})}")
    found = set()
    for framework in [only] if only else DEFAULT_FRAMEWORKS:
        if component in {"cudnn", *TRAITS[framework].packages}:
            install = survey(environments.named(framework), deep=True)
            own = {"cudnn": install.cudnn_version, TRAITS[framework].package: install.facts.version}
            found.add(own.get(component, install.facts.packages.get(component)))
    return set(filter(None, found))
