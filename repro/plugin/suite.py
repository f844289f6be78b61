"""Make one test of each case, and run its attempts."""

import contextlib
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from functools import cache
from pathlib import Path

import pytest
from msgspec.structs import asdict

from repro.cases.case import Case
from repro.common.errors import ReproError
from repro.common.paths import SUITE
from repro.common.wording import inert
from repro.outcomes.vocabulary import Tier
from repro.records.journal import Attempt
from repro.runner.run import Runner
from repro.runner.settings import Request

# For what surrounds an attempt: surveying, preloading, escalating and probing.
_BACKSTOP_SLACK = 900.0


class Suite:
    def __init__(self, config: pytest.Config, request: Request, runner: Runner | None) -> None:
        """Without a runner, the tests can only be collected."""
        self._request, self._runner = request, runner
        self._reported: set[str | None] = set()  # why an install was not tried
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
            backstop = (
                2e6 if self._request.header.bound or self._request.header.budget else backstop
            )
            return [getattr(pytest.mark, tier), pytest.mark.timeout(backstop, func_only=True)]

        params = [
            pytest.param(c, id=inert(c.id), marks=marks(c.tier, c.limits.total + c.limits.check))
            for c in self._request.cases
        ]
        metafunc.parametrize("case", params)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if not self._request.cases:
            items.clear()  # pytest makes a skipped test of an empty list

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        selected: list[Case] = [
            item.callspec.params["case"]  # type: ignore[misc]
            for item in session.items
            if isinstance(item, pytest.Function)
        ]
        if self._runner:
            with _ending_the_run():
                self._runner.plan(selected)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if self._runner:
                self._runner.stop()

    @pytest.fixture
    def run_attempts(
        self, case: Case, request: pytest.FixtureRequest
    ) -> Iterator[Callable[[], list[Attempt]]]:
        """Holds the case's GPU, if it needs one, and gives a function that runs it."""
        runner = self._runner
        assert runner

        @cache
        def run() -> list[Attempt]:
            with _ending_the_run():
                attempts = runner.attempts(case, placement)
            request.node.user_properties += _junit_properties(attempts)
            if not (first := attempts[0]).ran and first.cause != "none":
                if first.reason in self._reported:  # the verdict counts it all the same
                    pytest.skip(inert(first.reason or ""))
                self._reported.add(first.reason)
            return attempts

        with _ending_the_run(), runner.lease(case) as placement:
            yield run


def _junit_properties(attempts: list[Attempt]) -> list[tuple[str, object]]:
    worst = max(attempts, key=lambda attempt: (attempt.fails_run, attempt.failed))
    properties = {key: getattr(worst, key) for key in ("outcome", "cause", "ending", "steps")}
    properties |= {"attempts": len(attempts), **asdict(worst.stack)}
    properties["variables"] = " ".join(worst.stack.variables or ()) or None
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
