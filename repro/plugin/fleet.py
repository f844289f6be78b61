"""Drive xdist's workers, local or remote, and outlive those that die or freeze.

xdist would try to replace a dead host and crash, and would wait for a frozen one for ever. It
has no hooks for either, so this module alone reaches into its session and schedulers.
"""

import contextlib
import dataclasses
import os
import socket
import threading
from collections.abc import Generator, Sequence
from typing import Any

import execnet
import msgspec
import pytest
from msgspec.structs import replace

from repro.common.errors import StorageError
from repro.common.wording import duration
from repro.gpu.devices import machine
from repro.plugin.link import Link
from repro.plugin.request import is_fleet
from repro.records.journal import Problem
from repro.records.observed import Lost
from repro.report import text
from repro.runner.run import OpenRun

_WATCH_INTERVAL = 0.5


class Fleet:
    def __init__(self, config: pytest.Config, run: OpenRun, host_timeout: float) -> None:
        self._config, self._request = config, run.request
        self._recorder, self._journal = run.recorder, run.recorder.journal
        self._host_timeout = host_timeout
        self._links: dict[Any, Link] = {}
        self._lost: dict[Any, str] = {}  # for xdist's report on the test that a worker died in
        self._closing = threading.Event()
        # Cases are long and unequal, so workers should not be dealt many ahead.
        config.option.maxschedchunk = config.option.maxschedchunk or 1
        arguments = _without_bare_paths(config.invocation_params.args, config.args)
        config.invocation_params = dataclasses.replace(config.invocation_params, args=arguments)

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionstart(self) -> Generator[None]:
        self._patch(self._config.pluginmanager.getplugin("dsession"))
        previous = socket.getdefaulttimeout()
        socket.setdefaulttimeout(max(self._host_timeout, 30))  # for a host that is frozen already
        try:
            yield
        except (OSError, EOFError, execnet.HostNotFound) as error:
            message = f"a host could not be reached: {error or type(error).__name__}"
            self._journal.close(message)
            pytest.exit(message, pytest.ExitCode.TESTS_FAILED)
        finally:
            socket.setdefaulttimeout(previous)
        threading.Thread(target=self._watch, daemon=True).start()

    def pytest_xdist_setupnodes(self, specs: Sequence[execnet.XSpec]) -> None:
        if self._request.settings.every_host:
            self._recorder.hosts = list(dict.fromkeys(map(_host, specs)))
        self._recorder.budget.parallel = len(specs)
        if not is_fleet(self._config) and any(case.tier == "gpu" for case in self._request.cases):
            self._recorder.budget.parallel = min(len(specs), len(machine().usable))

    def pytest_configure_node(self, node: Any) -> None:
        spec, settings = node.gateway.spec, self._request.settings
        link = self._links[node] = Link(node.gateway, self._recorder, _host(spec))
        link.silence = -30.0  # it has pytest to import before its first heartbeat
        if not spec.popen or settings.every_host:
            settings = replace(settings, host=link.host)
        encoded = msgspec.msgpack.encode(replace(self._request, settings=settings))
        node.workerinput["repro"] = encoded, link.channel

    def pytest_testnodedown(self, node: Any, error: object) -> None:
        link = self._links.pop(node, None)
        if not link or not error:
            return
        frozen = link.silence > self._host_timeout
        what = f"was silent for {duration(self._host_timeout)}" if frozen else "died"
        reason = f"{'worker' if node.gateway.spec.popen else 'host'} {link.host} {what}"
        with contextlib.suppress(StorageError):
            self._journal.append(Problem(reason))
            for attempt in self._journal.abandon([link.attempt_id or ""], Lost(reason)):
                located = replace(attempt, log=f"{self._journal.folder}/{attempt.log}")
                self._lost[node] = text.failure(located)

    def pytest_handlecrashitem(self, report: Any) -> None:
        report.longrepr = self._lost.pop(report.node, report.longrepr)

    def close(self) -> None:
        """A worker that finds its link closed kills its attempt and stops."""
        self._closing.set()
        for link in list(self._links.values()):
            with contextlib.suppress(OSError):
                link.channel.close()

    def _watch(self) -> None:
        # Counted in ticks, so that suspending the controller is not the hosts' silence.
        while not self._closing.wait(_WATCH_INTERVAL):
            for link in list(self._links.values()):
                link.silence += _WATCH_INTERVAL
                if link.silence > self._host_timeout:
                    # To xdist, a connection that ends is a worker that died.
                    connection: Any = link.gateway._io
                    connection.close_read() if link.gateway.spec.socket else connection.kill()

    def _patch(self, session: Any) -> None:
        clone, loop_once, errordown = (
            session._clone_node,
            session.loop_once,
            session.worker_errordown,
        )

        def replace_only_local(node: Any) -> None:
            if node.gateway.spec.popen and not self._request.settings.every_host:
                clone(node)
                return
            scheduler = session.sched
            getattr(scheduler, "_removed2pending", {}).pop(node, None)
            if not scheduler.collection_is_completed:  # the others must not wait for it
                getattr(scheduler, "node2collection", {}).pop(node, None)
                scheduler.numnodes -= 1
                if 0 < scheduler.numnodes <= len(getattr(scheduler, "node2collection", ())):
                    with contextlib.suppress(AttributeError):  # a property in some schedulers
                        scheduler.collection_is_completed = True
                    scheduler.schedule()

        def stop_on_interrupt(node: Any, error: object) -> None:
            if error == "keyboard-interrupt":  # also how a worker gives up on a full disk
                raise KeyboardInterrupt
            errordown(node, error)

        def end_with_the_last_worker() -> None:
            loop_once()
            session.shuttingdown |= not session._active_nodes

        session._clone_node = replace_only_local
        session.worker_errordown = stop_on_interrupt
        session.loop_once = end_with_the_last_worker


def _host(spec: execnet.XSpec) -> str:
    return str(spec.socket or (spec.ssh and spec.ssh.split()[-1]) or spec.id)


def _without_bare_paths(arguments: Sequence[str], targets: Sequence[str]) -> tuple[str, ...]:
    """Join `--option PATH` into one word, or xdist takes the path for a test to copy over."""
    joined: list[str] = []
    for argument in map(str, arguments):
        follows_option = joined and joined[-1].startswith("--") and "=" not in joined[-1]
        if follows_option and os.path.exists(argument) and argument not in targets:
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return tuple(joined)
