"""Make one test of each case, and run its attempts."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator
from functools import cache
from pathlib import Path

import pytest
from msgspec.structs import asdict, replace

from repro.cases.case import Case, Command
from repro.errors import ReproError
from repro.plugin.desk import Desk
from repro.plugin.request import Request
from repro.records import Attempt
from repro.results.run import is_finished
from repro.runner.host import Seat
from repro.runner.judge import OUT_OF_TIME
from repro.runner.runner import Runner
from repro.shipped import SUITE
from repro.vocabulary import Tier

# For what surrounds an attempt: surveying, preloading, escalating and probing.
_BACKSTOP_SLACK = 900.0
_OVERRUN_SLACK = 5.0


class Suite:
    def __init__(self, config: pytest.Config, request: Request, desk: Desk | None) -> None:
        """Without a desk, the tests can only be collected."""
        self._request, self._desk = request, desk
        self._runner = desk and Runner(request.runner, desk)
        if not any(f"{SUITE.name}::" in argument for argument in config.args):
            config.args = [str(SUITE)]
        interrupt_on_sigterm(config)

    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> pytest.Module:
        """The same node ids in a checkout and from a wheel, and so on every host."""
        return pytest.Module.from_parent(parent, path=module_path, nodeid=f"tests/{SUITE.name}")

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        @cache
        def marks(tier: Tier, seconds: float) -> list[pytest.MarkDecorator]:
            # func_only: waiting for a lease is not the attempt's time.
            backstop = min(self._request.header.repeat * (seconds + _BACKSTOP_SLACK), 2e6)
            return [getattr(pytest.mark, tier), pytest.mark.timeout(backstop, func_only=True)]

        params = [
            pytest.param(c, id=c.id, marks=marks(c.tier, c.limits.total + c.limits.check))
            for c in self._request.cases
        ]
        metafunc.parametrize("case", params)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if not self._request.cases:
            items.clear()  # pytest makes a skipped test of an empty list

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._selected: list[Case] = [
            item.callspec.params["case"]  # type: ignore[misc]
            for item in session.items
            if isinstance(item, pytest.Function)
        ]
        if self._desk:
            with _ending_the_run():
                self._desk.plan([case.id for case in self._selected])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        if not self._runner:
            return (yield)
        try:
            with _ending_the_run():
                self._runner.host.examine(self._selected)
            return (yield)
        finally:
            self._runner.close()

    @pytest.fixture
    def run_attempts(
        self, case: Case, request: pytest.FixtureRequest
    ) -> Iterator[Callable[[], list[Attempt]]]:
        """Holds the case's GPU, if it needs one, and gives a function that runs it."""
        assert self._runner
        attempts = list(self._request.earlier.get(case.id, []))
        finished = is_finished(attempts, self._request.header)

        def run() -> list[Attempt]:
            if not finished:
                with _ending_the_run():
                    self._repeat(case, seat, attempts)
            request.node.user_properties += _junit_properties(attempts)
            return attempts

        seating = contextlib.nullcontext(Seat()) if finished else self._runner.host.seat(case)
        with _ending_the_run(), seating as seat:
            yield run

    def _repeat(self, case: Case, seat: Seat, attempts: list[Attempt]) -> None:
        assert self._runner
        assert self._desk
        header, settings = self._request.header, self._request.runner
        share = math.inf
        if header.budget and not case.unsupported:
            share = self._desk.share(settings.host if settings.every_host else None)
        deadline = time.monotonic() + share
        seat = seat if share or seat.refusal else Seat(refusal=OUT_OF_TIME)
        longest = max((attempt.seconds for attempt in attempts), default=0)
        while len(attempts) < header.repeat:
            left = deadline - time.monotonic()
            if attempts and left < 1.5 * longest:  # a repeat would not be likely to end in time
                break
            if attempts and isinstance(case.job, Command):
                # Its usual time is known now, so one that overruns the budget by far has hung.
                total = min(case.limits.total, max(left, 3 * longest + _OVERRUN_SLACK))
                limited = replace(case, limits=replace(case.limits, total=total))
                attempt = self._runner.attempt(limited, seat)
            else:
                attempt = self._runner.attempt(case, seat, left if header.budget else None)
            longest = max(longest, attempt.seconds)
            attempts.append(
                replace(attempt, log=attempt.log and f"{self._request.folder}/{attempt.log}")
            )
            if not attempt.ran:
                break


def _junit_properties(attempts: list[Attempt]) -> list[tuple[str, object]]:
    worst = max(attempts, key=lambda attempt: (attempt.fails_run, attempt.failed))
    properties = {key: getattr(worst, key) for key in ("outcome", "cause", "ending", "steps")}
    properties |= {"attempts": len(attempts), **asdict(worst.stack)}
    return [(key, value) for key, value in properties.items() if value is not None]


@contextlib.contextmanager
def _ending_the_run() -> Iterator[None]:
    """With nowhere to record results, nothing more may run."""
    try:
        yield
    except ReproError as error:
        pytest.exit(str(error), pytest.ExitCode.INTERRUPTED)


def interrupt_on_sigterm(config: pytest.Config) -> None:
    """A cancelled CI job cleans up as Ctrl-C does."""
    if threading.current_thread() is threading.main_thread():
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)

        def restore() -> None:
            signal.signal(signal.SIGTERM, previous)

        config.add_cleanup(restore)
