"""`repro compare`"""

from pathlib import Path
from typing import Annotated

import typer

from repro.cli.common import Html, Json, Markdown, option, print_json
from repro.common.errors import InputError
from repro.common.wording import command_line, inert


def compare(
    old: Annotated[Path, typer.Argument(help="A run, or a results folder (its latest run).")],
    new: Annotated[Path, typer.Argument(help="The same, for the run to judge.")],
    last_good: Annotated[
        bool, option("", "Take OLD's latest run that passed, before NEW.", "--last-good")
    ] = False,
    pool: Annotated[
        int, option("N", "Also know the failures of the N runs before OLD.", min=0)
    ] = 0,
    as_json: Json = False,
    html: Html = None,
    markdown: Markdown = None,
) -> None:
    """Say what changed between two runs. Exits 1 on a regression, and 5 with no good run yet."""
    from repro.analysis import compare as comparing
    from repro.report import pages, text
    from repro.store.finding import load_latest
    from repro.store.run import load_run

    after = load_latest(new)
    before = comparing.last_good(old, after) if last_good else load_latest(old)
    if before.header == after.header or set(before.folders) & set(after.folders):
        raise InputError(f"OLD and NEW are the same run, {after.name}; did you mean --last-good?")
    searched = [old] if last_good else []
    earlier = comparing.runs_before(before, *searched) if pool else []
    pooled = [folders for folders in earlier if folders[0] not in after.folders][-pool:]
    known = comparing.known_failures([before, *map(load_run, pooled)])
    result = comparing.compare(before, after, known)
    if html:
        html.write_text(pages.comparison_html(before, after, result), encoding="utf-8")
    if markdown:
        markdown.write_text(pages.comparison_markdown(before, after, result), encoding="utf-8")
    if as_json:
        print_json(result)
    else:
        lines = [result.headline, f"old {before.name}, new {after.name}", ""]
        lines += [*(result.stack or ["the stack is the same"]), *result.problems, *result.calls, ""]
        lines += text.aligned([[c.change, c.case, c.detail] for c in result.cases])
        print(inert("\n".join(lines)))
        if result.regression:
            print("\nnext:", inert(command_line(["repro", "report", str(new)])))
    raise typer.Exit(int(result.regression))
