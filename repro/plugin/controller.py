"""Open the run, close it, and give the verdict."""

import contextlib
from pathlib import Path

import pytest

from repro.analysis.verdict import verdict
from repro.common.errors import InputError, ReproError
from repro.common.wording import command_line, inert, parse_duration
from repro.outcomes.vocabulary import Tier
from repro.plugin.fleet import Fleet
from repro.plugin.live import TerminalAudience
from repro.plugin.request import is_fleet, read_header, read_request
from repro.plugin.suite import Suite, interrupt_on_sigterm
from repro.report import text
from repro.runner.run import OpenRun, record_refusal
from repro.store.run import Run

_EXPOSURE_LINES = 6


def record_refused(config: pytest.Config, tiers: list[Tier], error: ReproError) -> None:
    option = config.option
    if not option.collectonly:
        with contextlib.suppress(InputError):  # a bad --shard names no run to stand in for
            header = read_header(config, tiers)
            record_refusal(Path(option.results), header, error, resuming=option.resume)


class Controller:
    def __init__(self, config: pytest.Config, tiers: list[Tier]) -> None:
        self._tiers = tiers
        self._request = request = read_request(config, tiers)
        self._open: OpenRun | None = None
        self._fleet: Fleet | None = None
        self._run: Run | None = None
        self._interrupted = False
        host_timeout = parse_duration(config.option.host_timeout)
        if config.option.collectonly:
            config.pluginmanager.register(Suite(config, request, None), "repro-suite")
            return

        self._results = results = Path(config.option.results)
        self._more = [f"--history={config.option.history}"] if config.option.history else []
        if results.is_file():
            raise InputError(f"--results {results}: is a file; give a folder")
        self._resumable = not (is_fleet(config) or request.settings.every_host)
        if config.option.resume and not self._resumable:
            raise InputError("--resume works on one host only; rerun the cases that are missing")
        self._audience = TerminalAudience(config)
        config.pluginmanager.register(self._audience, "repro-audience")
        begin = OpenRun.resume if config.option.resume else OpenRun.create
        self._open = run = begin(
            results, request, [] if is_fleet(config) else tiers, self._audience
        )
        if config.getoption("dist", "no") != "no" and config.getoption("tx", None):
            self._fleet = Fleet(config, run, host_timeout)
            config.pluginmanager.register(self._fleet, "repro-fleet")
            interrupt_on_sigterm(config)
        else:
            config.pluginmanager.register(Suite(config, run.request, run), "repro-suite")

    def pytest_report_header(self) -> str:
        where = "on the GPU" if "gpu" in self._tiers else "on the CPU: no GPU is being tested"
        return f"repro: matrix {self._request.header.matrix}, {where}"

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # Not pytest's own subclass, which -x and collection errors raise.
        self._interrupted = excinfo.type is KeyboardInterrupt

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._open:
            return
        if self._fleet:
            self._fleet.close()
        stopped = None
        if self._interrupted:
            stopped = "it was interrupted"
        elif session.exitstatus in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            stopped = "pytest reported an error"
        self._run = self._open.close(stopped, interrupted=self._interrupted)
        self._audience.close()
        if self._open.recorder.journal.error:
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
        if bound := self._run.header.bound:
            gate = ["repro", "report", str(self._results), "--gate", f"--bound={bound}"]
            terminalreporter.write_line(
                f"whether that is enough: {command_line(gate + self._more)}"
            )
        if failed := [a for a in self._run.attempts if a.failed and a.fails_run]:
            terminalreporter.write_line(inert(f"next: {text.next_command(failed[0])}"))
        elif self._interrupted and self._resumable:
            terminalreporter.write_line("next: the same command, with --resume")
        passed = result.exit_code == 0
        terminalreporter.write_line(result.headline, bold=True, green=passed, red=not passed)
