"""Show a run's findings and long attempts' progress between pytest's own output."""

import contextlib
import os
import threading
from collections.abc import Generator, Iterator

import pytest
from rich.console import Console
from rich.control import Control
from rich.live import Live
from rich.text import Text

from repro.cases.case import Case
from repro.common.wording import duration
from repro.records.journal import Checkpoint, Finding
from repro.runner.recorder import Audience

_QUIET_SECONDS = 2.0


class LiveLines:
    """One line per attempt, below the cursor's own line, which is left as it was."""

    def __init__(self, console: Console) -> None:
        self.column = 0  # of the cursor, if something else has left a line open
        self._console = console
        self._mutex = threading.RLock()
        self._cases: dict[str, Case] = {}
        self._texts: dict[str, str] = {}
        self._live: Live | None = None

    def start(self, attempt_id: str, case: Case) -> None:
        self._cases[attempt_id] = case

    def update(self, attempt_id: str, state: Checkpoint) -> None:
        with self._mutex:
            case = self._cases.get(attempt_id)
            if case and state.seconds >= _QUIET_SECONDS and self._console.is_interactive:
                steps = f" {state.steps:,}/{case.steps:,}" if case.steps else ""
                seconds = duration(round(state.seconds))
                self._texts[attempt_id] = f"[{state.phase}{steps}, {seconds}: {case.id}]"
                self._draw()

    def end(self, attempt_id: str) -> None:
        with self.hidden():
            self._cases.pop(attempt_id, None)
            self._texts.pop(attempt_id, None)

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        """While something else writes. The lines come back with the next update."""
        with self._mutex:
            if self._live:
                live, self._live = self._live, None
                with contextlib.suppress(OSError):
                    live.stop()
                    if self.column:
                        self._console.control(Control.move_to_column(self.column, y=-1))
            yield

    def _draw(self) -> None:
        lines = Text("\n".join(self._texts.values()), no_wrap=True, overflow="ellipsis")
        with contextlib.suppress(OSError):  # a closed terminal is no reason to stop
            if not self._live:
                self._console.line(1 if self.column else 0)
                self._live = Live(
                    console=self._console,
                    auto_refresh=False,
                    transient=True,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._live.start()
            self._live.update(lines, refresh=True)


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
