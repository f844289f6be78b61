"""The pytest plugin. It does nothing unless the suite was asked for.

The process that the user started is the controller: it owns the journal and gives the verdict.
The tests run there too, or in xdist's workers, which reach the journal through a link.
"""

from pathlib import Path

import pytest

from repro.common.errors import InputError, ReproError, with_next
from repro.common.paths import SUITE
from repro.plugin.options import pytest_addoption, refuse_mistyped_tier, tiers_asked_for

__all__ = ["pytest_addoption"]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: a case of the suite, on a GPU")
    config.addinivalue_line("markers", "cpu: a case of the suite, on the CPU")
    if config.option.help:
        return
    if hasattr(config, "workerinput"):
        if "repro" in config.workerinput:
            from repro.plugin.link import connect

            connect(config)
        return
    tiers = tiers_asked_for(config)
    try:
        refuse_mistyped_tier(config)
        if tiers:
            from repro.plugin.controller import Controller

            config.pluginmanager.register(Controller(config, tiers), "repro-controller")
    except ReproError as error:
        from repro.plugin.controller import record_refused

        record_refused(config, tiers, error)
        if isinstance(error, InputError):
            raise pytest.UsageError(with_next(error, "repro run --help")) from None
        pytest.exit(with_next(error, "repro doctor"), error.exit_code)


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """Keep the suite out of the project's own tests."""
    idle = not config.pluginmanager.has_plugin("repro-suite")
    return True if idle and collection_path == SUITE else None


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    from repro.gpu.devices import machine

    return max(1, len(machine().usable)) if "gpu" in tiers_asked_for(config) else None
