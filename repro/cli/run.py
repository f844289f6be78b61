"""`repro run`"""

import argparse
import sys
import time
from collections.abc import Generator
from pathlib import Path
from typing import Annotated

import typer

from repro.cli.common import value_of
from repro.common.errors import InputError, with_next
from repro.common.paths import PACKAGE, cache_folder

_PYTESTS_OWN = {
    "-m": ("gpu|cpu", "default: the GPU, if there is a driver"),
    "-k": ("EXPR", "only the cases whose ids match, as in 'imdb and torch'"),
    "-n": ("N|auto", "run so many at once; auto is one per GPU"),
    "--junitxml": ("FILE", "write JUnit XML"),
}


def run(options: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Run the suite: on the GPU if there is a driver, else on the CPU."""
    import pytest

    from repro.cases.case import digest

    options = options or []
    if {"-h", "--help"} & set(options):
        print(_help())
        return
    # The folder's own pytest settings and conftest.py belong to some other project.
    apart = [
        f"--config-file={PACKAGE / 'plugin' / 'pytest.ini'}",
        "--rootdir=.",
        f"--override-ini=cache_dir={cache_folder() / 'pytest' / digest(str(Path.cwd()))}",
        "--noconftest",
        "--import-mode=importlib",
    ]

    class Plain:
        """Leaves out what pytest says of itself and its settings."""

        @pytest.hookimpl(wrapper=True)
        def pytest_cmdline_parse(self) -> Generator[None, object, object]:
            try:
                return (yield)
            except pytest.UsageError as error:
                said = str(error).rpartition(": error: ")[2].partition("\n  inifile")[0]
                _record_refused(options or [], said)
                raise pytest.UsageError(with_next(said, "repro run --help")) from None

        @pytest.hookimpl(wrapper=True)
        def pytest_report_header(self) -> Generator[None, list[object], list[object]]:
            return [each for each in (yield) if str(each).startswith("repro")]

    sys.exit(pytest.main(["-prepro.plugin", "--repro-run", *apart, *options], [Plain()]))


def _record_refused(options: list[str], why: str) -> None:
    """Or the gate would take the last run that did start for tonight's."""
    from msgspec.structs import replace

    from repro.outcomes.vocabulary import TIERS
    from repro.records.journal import JOURNAL_VERSION, Opened
    from repro.runner.run import record_refusal

    results, matrix = (value_of(name, options) for name in ("--results", "--matrix"))
    header = Opened(version=JOURNAL_VERSION, started=time.time(), matrix=matrix or "", digest="")
    header = replace(header, tiers=tuple(each for each in TIERS if each == value_of("-m", options)))
    resuming = "--resume" in options
    record_refusal(Path(results or "results"), header, InputError(why), resuming=resuming)


def _help() -> str:
    from repro.plugin.options import add_options

    parser = argparse.ArgumentParser(
        "repro run",
        usage="%(prog)s [OPTIONS]",
        description=run.__doc__,
        epilog="Any other option goes to pytest, such as -x, -q, --lf or --collect-only.",
        add_help=False,
    )
    for name, (value, meaning) in _PYTESTS_OWN.items():
        parser.add_argument(name, metavar=value, help=meaning)
    add_options(parser.add_argument)
    return parser.format_help().rstrip()
