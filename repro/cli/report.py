"""`repro report`"""

import time
from pathlib import Path
from typing import Annotated

import typer

from repro.cli.common import Html, Json, Markdown, print_json
from repro.errors import InputError

_FLEETS_MAX_AGE = "36h"


def report(
    runs: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN...", help="A run or results folder; or shards; or one folder a box."
        ),
    ],
    history: Annotated[
        Path | None,
        typer.Option(exists=True, metavar="DIR", help="Earlier runs, besides those beside RUN."),
    ] = None,
    gated: Annotated[
        bool, typer.Option("--gate", help="Exit 0 for go, 1 for no-go, 5 for too little evidence.")
    ] = False,
    bound: Annotated[
        int | None,
        typer.Option(metavar="STEPS", help="For go, under one failure in so many steps."),
    ] = None,
    max_age: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="An older run is not green. For a fleet: 36h."),
    ] = None,
    as_json: Json = False,
    html: Html = None,
    markdown: Markdown = None,
    prometheus: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write metrics for node_exporter.")
    ] = None,
) -> None:
    """Show what changed and what failed, for one run or a fleet; or gate on it."""
    from repro.analysis.fleet import load_fleet
    from repro.analysis.gate import Demands, gate
    from repro.analysis.rates import MAX_BOUND
    from repro.report import pages
    from repro.report.overview import overview
    from repro.wording import parse_duration

    if bound is not None and not 1 <= bound <= MAX_BOUND:
        raise InputError(f"--bound must be from 1 to {MAX_BOUND:,}")
    fleet = load_fleet(runs, history)
    max_age = max_age or (None if fleet.is_one_run else _FLEETS_MAX_AGE)
    decided = gate(fleet, Demands(time.time(), bound, parse_duration(max_age) if max_age else None))
    shown = gated or bool(bound)
    if prometheus:  # first, or last night's file would stay green
        from repro.report.metrics import write_metrics

        write_metrics(prometheus, fleet, decided)
    if not (fleet.boxes or gated):
        raise InputError(": ".join(next(iter(fleet.silent.items()))))
    if html:
        html.write_text(pages.report_html(fleet, decided, shown), encoding="utf-8")
    if markdown:
        markdown.write_text(pages.report_markdown(fleet, decided, shown), encoding="utf-8")
    if as_json:
        print_json(pages.report_json(fleet, decided))
    else:
        print(overview(fleet, decided, shown))
    raise typer.Exit(decided.exit_code if gated else 0)
