"""`repro shrink`"""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from repro.cli.common import CaseId, FromRun, Json, Matrix, Pins, Pythons, option, print_json, say

State = Annotated[Path, option("DIR", "Run again to resume.")]
DEFAULT = Path("shrink")


def shrink(
    case_id: CaseId = None,
    run: FromRun = None,
    matrix: Matrix = None,
    state: State = DEFAULT,
    budget: Annotated[str, option("TIME", "Such as 20m or 8h.")] = "1h",
    python: Pythons = None,
    pins: Pins = None,
    as_json: Json = False,
) -> None:
    """Make a failing case as small as it can be. Exits 1 if it does not fail."""
    from repro.common.wording import command_line, counted, parse_duration
    from repro.report import text
    from repro.runner.replay import Search
    from repro.search.selection import MAKE_A_CAPTURE, select
    from repro.search.shrink import shrink_case
    from repro.watch.rebuild import assumptions

    selected = select(case_id, run, matrix)
    selected.refuse_a_bad_value()
    for line in assumptions(selected.fatal_calls):
        say(f"in the rebuilt call, {line}")
    case, chased = selected.model_case(), selected.chased
    settings = selected.settings(python or [], pins or [])
    result = shrink_case(
        selected, Search(state, settings, time.monotonic() + parse_duration(budget), say)
    )
    if as_json:
        sizes = {"original": result.original._asdict(), "smallest": result.smallest._asdict()}
        window = result.window and {
            "rows": list(result.window.row_range),
            "time_steps": list(result.window.time_range),
        }
        written = result.matrix and str(result.matrix)
        print_json(result._asdict() | sizes | {"matrix": written, "window": window})
    elif result.reproduced:
        print(f"{result.chased}, after {counted(result.attempts, 'attempt')}:")
        rows = zip(result.smallest._fields, result.original, result.smallest, strict=True)
        print(
            *text.aligned([[axis, f"{was:,}", "->", f"{now:,}"] for axis, was, now in rows]),
            sep="\n",
        )
        rerun = ["repro", "run", "-m", case.tier, f"--matrix={result.matrix}"]
        if result.window:
            print(f"the fault needs the captured values: {result.window}")
            print("next:", command_line(["repro", "export", "--run", str(state), "--with-data"]))
        else:
            print("run it:", command_line(rerun + settings.options))
    else:
        print(f"{case.id} did not fail in {counted(result.attempts, 'attempt')}")
    if selected.is_watched and (result.reproduced or result.finished):
        verdict = "fails" if result.reproduced else "DOES NOT FAIL"
        what = "captured call" if result.window else "rebuilt case"
        said = f"the {what} {verdict} as the program did ({chased})"
        if not (result.reproduced or selected.captured):
            said += f"\n{MAKE_A_CAPTURE}"
        print(said, file=sys.stderr if as_json else sys.stdout)
    if not result.finished:
        print("the time budget ran out; run this command again to go on", file=sys.stderr)
    raise typer.Exit(int(not result.reproduced))
