"""Try the scripts that a failure can have, the plainest first, until one fails alike."""

import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from repro.cases.case import Case
from repro.export.bug_report import Material, Scrubber
from repro.export.script import head, job_of, long_script, short_script, training_lines
from repro.export.trial import try_script, witness
from repro.records.journal import Stack
from repro.runner.replay import Search
from repro.watch.captures import CapturedCall, Window
from repro.worker.protocol import WITNESS_DATA

SCRIPT, DATA, REPORT = "reproduce.py", "call.npz", "bug-report.md"
FILES = (SCRIPT, WITNESS_DATA, DATA, REPORT)


@dataclass
class Export:
    """`known` is valid at every moment, so that an interrupted export still has its report."""

    known: Material
    search: Search

    @property
    def out(self) -> Path:
        return self.search.folder

    def write_model(self, model: Case, only_long: bool) -> None:
        known, failure = self.known, self.known.failure
        if failure and not any(a.signature.needs_check for a in known.attempts if a.failed):
            model = model.without_check()
        clean, attempt = Scrubber(known.attempts).clean, failure or next(iter(known.attempts), None)
        stack, model = (attempt.stack, model.seeded(attempt.seed)) if attempt else (Stack(), model)
        start = head(model, job_of(model).framework, stack, clean)
        long = replace(known, model=model, script=long_script(model, stack, clean))
        short = replace(long, script=short_script(start, training_lines(model, attempt)))
        self._write(long if only_long else short)
        if not failure:
            return
        in_one_call = failure.phase == "check" and "laps" not in failure.properties
        if in_one_call and failure.outcome != "fallback" and not only_long:
            lines = witness(model, failure, known.is_flaky, self.search)
            short = (
                replace(short, script=short_script(start, lines), has_expected=True)
                if lines
                else short
            )
        if not only_long:
            short = self._tried(short, model, self.out, only_if_alike=True)
        if only_long or not (short.is_alike or (short.trial and short.trial.cut_off)):
            long = self._tried(long, model, self.out, only_if_alike=False)
        self._write(long if only_long or long.is_alike else short)
        if not self.known.has_expected:
            (self.out / WITNESS_DATA).unlink(missing_ok=True)

    def write_captured(
        self, captured: CapturedCall, window: Window | None, with_data: bool
    ) -> None:
        """It is tried beside the capture, so that the data leaves the run only if that is asked."""
        known, case = self.known, captured.case()
        assert known.failure
        start = head(
            case, captured.call.framework, known.failure.stack, Scrubber(known.attempts).clean
        )
        text = short_script(
            start, captured.lines(f'os.path.join(os.path.dirname(__file__), "{DATA}")')
        )
        with tempfile.TemporaryDirectory(dir=captured.path.parent) as folder:
            captured.write(window or captured.whole(), Path(folder, DATA))
            tried = self._tried(replace(known, script=text), case, Path(folder), only_if_alike=True)
            self.known = replace(known, needs_data=tried.is_alike, tried_data=True)
            if tried.is_alike and with_data:
                self._write(replace(tried, needs_data=True, has_data=True))
                (self.out / DATA).touch(0o600)
                shutil.copyfile(Path(folder, DATA), self.out / DATA)

    def _write(self, known: Material) -> None:
        self.out.mkdir(parents=True, exist_ok=True)
        (self.out / SCRIPT).write_text(known.script or "", encoding="utf-8")
        self.known = known

    def _tried(self, known: Material, case: Case, folder: Path, only_if_alike: bool) -> Material:
        assert known.failure
        if folder == self.out:
            self.known = known
        (folder / SCRIPT).write_text(known.script or "", encoding="utf-8")
        search = replace(self.search, folder=folder)
        trial = try_script(
            case, folder / SCRIPT, known.failure, known.is_flaky, search, only_if_alike
        )
        return replace(known, trial=trial)
