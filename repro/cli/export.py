"""`repro export`"""

import time
from pathlib import Path
from typing import Annotated

from repro.cli.common import CaseId, FromRun, Matrix, Pythons, option, say
from repro.common.errors import InputError


def export(
    case_id: CaseId = None,
    run: FromRun = None,
    matrix: Matrix = None,
    bisect: Annotated[Path | None, option("DIR", "A bisect to cite.")] = None,
    out: Annotated[Path, option("DIR", "Where to write.")] = Path("export"),
    python: Pythons = None,
    budget: Annotated[str, option("TIME", "For running the script.")] = "10m",
    with_data: Annotated[
        bool, option("", "Include a captured call, if the fault needs it.", "--with-data")
    ] = False,
    long: Annotated[bool, option("", "Write the suite's own code.", "--long")] = False,
) -> None:
    """Write a case as a standalone script, with a bug report."""
    from repro.common.wording import command_line, inert, parse_duration
    from repro.export.bug_report import Material, bug_report, tried
    from repro.export.writing import FILES, REPORT, Export
    from repro.runner.replay import Search
    from repro.search.bisect import Bisect
    from repro.search.bisect_text import describe
    from repro.search.pooling import edges, pooled_exposure
    from repro.search.selection import MAKE_A_CAPTURE, select
    from repro.watch.rebuild import assumptions

    selected, seconds = select(case_id, run, matrix), parse_duration(budget)
    selected.refuse_a_bad_value()
    if existing := [out / name for name in FILES if (out / name).exists()]:
        raise InputError(f"{existing[0]}: exists already; give another --out")
    failure, captured = selected.failure, selected.captured
    if with_data and not captured:
        raise InputError(f"--with-data: {selected.case.id} has no capture; {MAKE_A_CAPTURE}")
    found = describe(Bisect.load(bisect), entries=False) if bisect else None
    differences = assumptions(selected.fatal_calls)
    known = Material(
        selected.case,
        selected.attempts,
        pooled_exposure(selected),
        triage=selected.triage(),
        bisect=found,
        differences=differences,
        edges=edges(selected),
    )
    made = Export(
        known, Search(out, selected.settings(python or []), time.monotonic() + seconds, say)
    )
    had_no_call = selected.is_watched and failure and not failure.last_call
    model = None if had_no_call else selected.model_unless_captured()
    try:
        if model:
            made.write_model(model, long)
        if captured and not made.known.is_alike:
            made.write_captured(captured, selected.window, with_data)
    finally:  # even on Ctrl-C, with what is known by then
        if made.known.script or not model:
            out.mkdir(parents=True, exist_ok=True)
            (out / REPORT).write_text(bug_report(made.known), encoding="utf-8")
            written = [out / name for name in FILES if (out / name).exists()]
            print(*(f"wrote {path}" for path in written), inert(tried(made.known)), sep="\n")
    if with_data and not made.known.has_data:
        why = "does not fail either, so its data would show nothing"
        print(
            "No data was written:",
            "the script fails without it." if made.known.is_alike else f"the captured call {why}.",
        )
    if made.known.is_alike or not (run and failure and made.known.trial):
        return
    if made.known.needs_data:
        print("next: export again with --with-data, if you may share that batch and those weights")
    elif selected.is_watched and not captured:
        print(f"next: {MAKE_A_CAPTURE}")
    if not made.known.needs_data:
        triage = ["repro", "triage", selected.case.id, "--run", str(run)]
        print("next:", inert(command_line(triage)))
