"""`repro export`"""

from pathlib import Path
from typing import Annotated

import typer

from repro.cli.common import CaseId, FromRun, Matrix, Pythons
from repro.errors import InputError


def export(
    case_id: CaseId = None,
    run: FromRun = None,
    matrix: Matrix = None,
    bisect: Annotated[Path | None, typer.Option(metavar="DIR", help="A bisect to cite.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path("export"),
    python: Pythons = None,
    budget: Annotated[
        str, typer.Option(metavar="TIME", help="For trying a watched program's rebuilt call.")
    ] = "10m",
) -> None:
    """Write a case as a standalone script, with a bug report."""
    from repro.export.bug_report import Scrubber, bug_report
    from repro.export.script import script
    from repro.search.bisect import Bisect
    from repro.search.bisect_text import describe
    from repro.search.confirm import try_rebuilt
    from repro.search.selection import select
    from repro.wording import parse_duration

    selected, seconds = select(case_id, run, matrix), parse_duration(budget)
    script_path, report_path = out / "reproduce.py", out / "bug-report.md"
    if existing := [path for path in (script_path, report_path) if path.exists()]:
        raise InputError(f"{existing[0]}: exists already; give another --out")
    found = describe(Bisect.load(bisect), entries=False) if bisect else None
    case, attempts, rebuilt = selected.case, selected.attempts, None
    files = {}
    if selected.is_watched and selected.failure and not selected.failure.last_call:
        rebuilt = "The program failed before any recurrent call, so there is no script."
    else:
        model = selected.model_case()
        failures = [attempt.signature for attempt in attempts if attempt.failed]
        if failures and not any(failure.needs_check for failure in failures):
            model = model.without_check()  # which would more than double the script
        files[script_path] = script(model, Scrubber(attempts).clean)
        if selected.is_watched and selected.chased:
            settings = selected.settings(python or [])
            rebuilt = try_rebuilt(model, selected.chased, out / "runs", settings, seconds)
    files[report_path] = bug_report(
        case, attempts, found, script_path.name if files else None, rebuilt
    )
    out.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        path.write_text(content, encoding="utf-8")
        print(f"wrote {path}")
    if rebuilt:
        print(rebuilt)
