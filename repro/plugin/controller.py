"""Open the run's journal, close it, and give the verdict."""

import contextlib
from pathlib import Path

import pytest
from msgspec.structs import replace

from repro.errors import InputError, ReproError, StorageError
from repro.plugin.desk import ControllerDesk
from repro.plugin.fleet import Fleet
from repro.plugin.live import LiveLine
from repro.plugin.request import is_fleet, read_request, require_stack
from repro.plugin.resume import run_to_resume
from repro.plugin.suite import Suite, interrupt_on_sigterm
from repro.results import text
from repro.results.journal import Journal
from repro.results.run import Run, load_shard
from repro.results.verdict import verdict
from repro.vocabulary import Tier
from repro.wording import parse_duration

_EXPOSURE_LINES = 6


class Controller:
    def __init__(self, config: pytest.Config, tiers: list[Tier]) -> None:
        self._config, self._tiers = config, tiers
        self._request = request = read_request(config, tiers)
        self._journal: Journal | None = None
        self._fleet: Fleet | None = None
        self._run: Run | None = None
        self._interrupted = False
        host_timeout = parse_duration(config.option.host_timeout)
        if config.option.collectonly:
            config.pluginmanager.register(Suite(config, request, None), "repro-suite")
            return

        results = Path(config.option.results)
        if results.is_file():
            raise InputError(f"--results {results}: is a file; give a folder")
        if not is_fleet(config):
            self._require_stack(results)
        if not config.option.resume:
            self._journal = Journal.create(results, request.header)
        elif is_fleet(config) or request.runner.every_host:
            raise InputError("--resume works on one host only; rerun the cases that are missing")
        else:
            self._journal = Journal.resume(run_to_resume(results, request).folders[0])
            earlier = load_shard(self._journal.folder).by_key()
            kept = {key: [a for a in own if a.ran or a.excuse] for key, own in earlier.items()}
            request = replace(request, earlier=kept)
        request = replace(request, folder=str(self._journal.folder))
        self._live = LiveLine()
        desk = ControllerDesk(request, self._journal, self._live, self._show)
        if config.getoption("dist", "no") != "no" and config.getoption("tx", None):
            self._fleet = Fleet(config, request, self._journal, desk, host_timeout)
            config.pluginmanager.register(self._fleet, "repro-fleet")
            interrupt_on_sigterm(config)
        else:
            config.pluginmanager.register(Suite(config, request, desk), "repro-suite")

    def _require_stack(self, results: Path) -> None:
        try:
            require_stack(self._tiers, self._request.runner)
        except ReproError as error:
            # Unrecorded, it would leave last night's pass as the latest run.
            if results.is_dir() and not self._config.option.resume:
                with contextlib.suppress(StorageError):
                    Journal.create(results, self._request.header).close(str(error))
            raise

    def pytest_report_header(self) -> str:
        where = "on the GPU" if "gpu" in self._tiers else "on the CPU: no GPU is being tested"
        return f"repro: matrix {self._request.header.matrix}, {where}"

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # Not pytest's own subclass, which -x and collection errors raise.
        self._interrupted = excinfo.type is KeyboardInterrupt

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._journal:
            return
        if self._fleet:
            self._fleet.close()
        self._live.close()
        stopped = None
        if self._interrupted:
            stopped = "it was interrupted"
        elif session.exitstatus in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            stopped = "pytest reported an error"
        with contextlib.suppress(StorageError):
            self._journal.close(stopped, interrupted=self._interrupted)
        self._run = load_shard(self._journal.folder)
        if self._journal.error:
            self._run.problems.insert(0, str(self._journal.error))
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = verdict(self._run).exit_code

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._run:
            return
        result = verdict(self._run)
        terminalreporter.section("cudnn-rnn-repro")
        for line in text.summary(self._run, result, {}, _EXPOSURE_LINES):
            terminalreporter.write_line(
                line, yellow=line in result.caveats, red=line in result.problems
            )
        terminalreporter.write_line(f"results: {self._run.folders[0]}")
        passed = result.exit_code == 0
        terminalreporter.write_line(result.headline, bold=True, green=passed, red=not passed)

    def _show(self, message: str) -> None:
        if reporter := self._config.pluginmanager.getplugin("terminalreporter"):
            reporter.write_line(message, yellow=True)
