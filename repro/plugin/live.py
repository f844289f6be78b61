"""Show a run's findings and progress between pytest's own output."""

import os
from collections.abc import Generator

import pytest
from rich.console import Console

from repro.cases.case import Case
from repro.records import Checkpoint, Finding
from repro.report.live import LiveLines
from repro.runner.recorder import Audience


class TerminalAudience(Audience):
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        # pytest redirects standard output while a test runs.
        self._terminal = os.fdopen(os.dup(1), "w", encoding="utf-8")
        config.add_cleanup(self._terminal.close)
        self._lines = LiveLines(Console(file=self._terminal, force_interactive=os.isatty(1)))

    def found(self, finding: Finding) -> None:
        if reporter := self._config.pluginmanager.getplugin("terminalreporter"):
            with self._lines.hidden():
                reporter.write_line(str(finding), yellow=True)
                self._lines.column = 0

    def started(self, attempt_id: str, case: Case) -> None:
        self._lines.start(attempt_id, case)

    def progressed(self, attempt_id: str, state: Checkpoint) -> None:
        self._lines.update(attempt_id, state)

    def ended(self, attempt_id: str) -> None:
        self._lines.end(attempt_id)

    def close(self) -> None:
        with self._lines.hidden():
            pass

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logstart(self) -> Generator[None]:
        yield from self._while_pytest_writes()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self) -> Generator[None]:
        yield from self._while_pytest_writes()

    def _while_pytest_writes(self) -> Generator[None]:
        with self._lines.hidden():
            yield
            if self._config.pluginmanager.has_plugin("terminalreporter"):
                self._lines.column = self._config.get_terminal_writer().width_of_current_line
