"""`repro report`"""

import contextlib
import time
from pathlib import Path
from typing import Annotated

import typer

from repro.cli.common import Accept, Html, Json, Markdown, option, print_json, say, value_of
from repro.common.errors import InputError


def report(
    runs: Annotated[
        list[Path],
        typer.Argument(
            metavar="RUN...", help="A run or results folder; or shards; or one folder per machine."
        ),
    ],
    history: Annotated[
        Path | None, option("DIR", "Earlier runs, besides those beside RUN.", exists=True)
    ] = None,
    gated: Annotated[
        bool, option("", "Exit 0 for go, 1 for no-go, 5 for too little evidence.", "--gate")
    ] = False,
    bound: Annotated[
        int | None, option("STEPS", "For go, under one failure in so many steps.")
    ] = None,
    max_age: Annotated[
        str | None, option("TIME", "An older run is not green. Default: 36h.")
    ] = None,
    matrix: Annotated[
        str | None, option("NAME|FILE", "Ask the gate only about this matrix, or `watch`.")
    ] = None,
    accept: Accept = None,
    target: Annotated[Path | None, option("FILE", "Ask the gate this question.")] = None,
    write_target: Annotated[Path | None, option("FILE", "Write the runs' own question.")] = None,
    as_json: Json = False,
    html: Html = None,
    markdown: Markdown = None,
    prometheus: Annotated[Path | None, option("FILE", "Write metrics for node_exporter.")] = None,
) -> None:
    """Show what changed and what failed, for one run or a fleet; or gate on it."""
    import msgspec
    import tomli_w

    from repro.analysis.evidence import Evidence
    from repro.analysis.gate import decide, target_of
    from repro.analysis.latest import latest_runs
    from repro.analysis.rates import MAX_BOUND
    from repro.analysis.target import Target, read_target
    from repro.common.wording import parse_duration
    from repro.diagnosis.known_faults import accepted
    from repro.report import pages
    from repro.report.overview import Report, overview
    from repro.store.finding import NO_RUN
    from repro.store.reader import JOURNAL

    if bound is not None and not 1 <= bound <= MAX_BOUND:
        raise InputError(f"--bound must be from 1 to {MAX_BOUND:,}")
    if absent := [path for path in runs if not (path.is_dir() or path.name == JOURNAL)]:
        raise InputError(f"{absent[0]}: {NO_RUN}")
    evidence = Evidence(runs, [history] if history else [])
    stated = read_target(target) if target else Target()
    stated = msgspec.structs.replace(
        stated,
        bound=bound or stated.bound,
        max_age=max_age if max_age and parse_duration(max_age) else stated.max_age,
        matrices=[matrix] if matrix else stated.matrices,
        accept=accepted([*stated.accept, *(accept or [])]),
    )
    if write_target:
        if write_target.exists():
            raise InputError(f"{write_target}: exists already; choose another name")
        if not (own := target_of(evidence, stated, time.time())).machines:
            raise InputError(f"{runs[0]}: {NO_RUN}")
        table = {key: value for key, value in msgspec.structs.asdict(own).items() if value}
        write_target.write_text(tomli_w.dumps(table), encoding="utf-8")
        say(f"wrote {write_target}; read it, and use it with --gate --target")
    gate = decide(evidence, stated, time.time())
    made = Report(
        latest_runs(evidence), evidence.silent(), gate, gated or bool(stated.bound or target)
    )
    if prometheus:
        from repro.report.metrics import write_metrics

        write_metrics(prometheus, made)
    if not (made.latest or gated):
        raise InputError(next(iter(made.silent.values())))
    if html:
        html.write_text(pages.report_html(made), encoding="utf-8")
    if markdown:
        markdown.write_text(pages.report_markdown(made), encoding="utf-8")
    print_json(pages.report_json(made)) if as_json else print(overview(made))
    raise typer.Exit(gate.exit_code if gated else 0)


def after_failure(arguments: list[str]) -> None:
    """A green file must not outlive a report that failed, whatever the reason was."""
    if arguments[0] == "report" and (path := value_of("--prometheus", arguments)):
        from repro.report.metrics import write_metrics

        try:
            write_metrics(Path(path), None)
        except OSError:  # as on a full disk
            with contextlib.suppress(OSError):
                Path(path).unlink()
