"""`repro report`"""

from pathlib import Path
from typing import Annotated

import typer

from repro.cli.common import Html, Json, Markdown, print_json


def report(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN", help="A run, a results folder (its latest run), or shards."),
    ],
    history: Annotated[
        Path | None,
        typer.Option(exists=True, metavar="DIR", help="Earlier runs. Default: those beside RUN."),
    ] = None,
    as_json: Json = False,
    html: Html = None,
    markdown: Markdown = None,
) -> None:
    """Show a run's verdict, failures and exposure."""
    from repro.analysis.history import read_history
    from repro.analysis.verdict import verdict
    from repro.report import pages, text
    from repro.store.finding import load_latest

    run = load_latest(*runs)
    past, result = read_history(run, history), verdict(run)
    if html:
        html.write_text(pages.report_html(run, past), encoding="utf-8")
    if markdown:
        markdown.write_text(pages.report_markdown(run, past), encoding="utf-8")
    if as_json:
        print_json(pages.report_json(run, past))
        return
    print(f"{result.headline}\nrun {run.name}, matrix {run.header.matrix}\n")
    for attempts in run.by_key().values():
        if any(attempt.failed and attempt.fails_run for attempt in attempts):
            print(text.failures(attempts), end="\n\n")
    print("\n".join(text.summary(run, result, past.exposure, most=30)).rstrip())
