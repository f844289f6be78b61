"""`repro export`"""

from pathlib import Path
from typing import Annotated

import typer

from repro.cli.common import CaseId, FromRun, Matrix
from repro.errors import InputError


def export(
    case_id: CaseId = None,
    run: FromRun = None,
    matrix: Matrix = None,
    bisect: Annotated[Path | None, typer.Option(metavar="DIR", help="A bisect to cite.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path("export"),
) -> None:
    """Write a case as a standalone script, with a bug report."""
    from repro.export.bug_report import Scrubber, bug_report
    from repro.export.script import script
    from repro.search.bisect import Bisect
    from repro.search.bisect_text import describe
    from repro.search.selection import select

    case, attempts = select(case_id, run, matrix)
    if (failures := [a for a in attempts if a.failed]) and not any(
        failure.signature.needs_check for failure in failures
    ):
        case = case.without_check()  # which would more than double the script
    found = describe(Bisect.load(bisect), entries=False) if bisect else None
    files = {
        out / "reproduce.py": script(case, Scrubber(attempts).clean),
        out / "bug-report.md": bug_report(case, attempts, found, "reproduce.py"),
    }
    if existing := [path for path in files if path.exists()]:
        raise InputError(f"{existing[0]}: exists already; give another --out")
    out.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        path.write_text(content, encoding="utf-8")
        print(f"wrote {path}")
