"""`repro shrink`"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from repro.cli.common import CaseId, FromRun, Json, Matrix, Pins, Pythons, print_json, say

State = Annotated[Path, typer.Option(metavar="DIR", help="Run again to resume.")]
DEFAULT = Path("shrink")


def shrink(
    case_id: CaseId = None,
    run: FromRun = None,
    matrix: Matrix = None,
    state: State = DEFAULT,
    budget: Annotated[str, typer.Option(metavar="TIME", help="Such as 20m or 8h.")] = "1h",
    python: Pythons = None,
    pins: Pins = None,
    as_json: Json = False,
) -> None:
    """Make a failing case as small as it can be. Exits 1 if it does not fail."""
    from repro.report import text
    from repro.search.selection import select
    from repro.search.shrink import shrink_case
    from repro.wording import command_line, counted, parse_duration

    selected = select(case_id, run, matrix)
    case, chased, settings = (
        selected.model_case(),
        selected.chased,
        selected.settings(python or [], pins or []),
    )
    result = shrink_case(
        case,
        chased,
        state,
        settings,
        parse_duration(budget),
        say,
        (selected.run.folders[0], selected.case.id) if selected.run else None,
    )
    if as_json:
        sizes = {"original": result.original._asdict(), "smallest": result.smallest._asdict()}
        print_json(vars(result) | sizes | {"matrix": result.matrix and str(result.matrix)})
    elif result.reproduced:
        print(f"{result.chased}, after {counted(result.attempts, 'attempt')}:")
        rows = zip(result.smallest._fields, result.original, result.smallest, strict=True)
        print(
            *text.aligned([[axis, f"{was:,}", "->", f"{now:,}"] for axis, was, now in rows]),
            sep="\n",
        )
        rerun = ["repro", "run", "-m", case.tier, f"--matrix={result.matrix}"]
        print("run it:", command_line(rerun + settings.options))
    else:
        print(f"{case.id} did not fail in {counted(result.attempts, 'attempt')}")
    if selected.is_watched and (result.reproduced or result.finished):
        verdict = "fails" if result.reproduced else "DOES NOT FAIL"
        said = f"the rebuilt case {verdict} as the program did ({chased})"
        print(said, file=sys.stderr if as_json else sys.stdout)
    if not result.finished:
        print("the time budget ran out; run this command again to go on", file=sys.stderr)
    raise typer.Exit(int(not result.reproduced))
