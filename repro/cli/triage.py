"""`repro triage`"""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from repro.cli.common import Json, Pins, Pythons, option, print_json, say
from repro.common.errors import InterruptedRunError, NothingToRunError


def triage(
    run: Annotated[Path, option("RUN", "The run in which it failed.", "--run")],
    case_id: Annotated[
        str | None, typer.Argument(metavar="CASE", help="Its id. Default: the first that failed.")
    ] = None,
    budget: Annotated[str, option("TIME", "Run again to go on.")] = "1h",
    python: Pythons = None,
    pins: Pins = None,
    as_json: Json = False,
    download: Annotated[
        bool | None, option("", "Other releases. Default: ask; with no terminal, do not.")
    ] = None,
    program: Annotated[
        bool, option("", "Rerun your program without asking, in any case.", "--program")
    ] = False,
) -> None:
    """Find which change stops a failure, and whose fault it is. Exits 1 if it does not fail."""
    from repro.common.wording import labelled, parse_duration
    from repro.report.triage import text
    from repro.search.selection import select
    from repro.search.triage.releases import Consent
    from repro.search.triage.triage import INTERRUPTED, triage_case

    seconds, selected = parse_duration(budget), select(case_id, run, None, first=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    consent = Consent(say, _ask, download, program)
    result = triage_case(selected, selected.settings(python or [], pins or []), seconds, consent)
    if as_json:
        print_json(result)
    else:
        print(text(result), labelled([("next", result.next or "")]), sep="\n")
    if result.stopped == INTERRUPTED:
        raise InterruptedRunError("interrupted; run this command again to go on")
    if not (result.unchanged or result.finished):
        raise NothingToRunError(f"no attempt was made: {result.stopped}")
    raise typer.Exit(int(not result.reproduced))


def _ask(question: str) -> bool:
    """With no terminal, the answer is no."""
    if not (sys.stdin and sys.stdin.isatty()):
        return False
    try:
        return typer.confirm(question, default=False, err=True)
    except typer.Abort:
        raise KeyboardInterrupt from None
