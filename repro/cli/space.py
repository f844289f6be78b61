"""`repro prune` and `repro cache`"""

import time
from pathlib import Path
from typing import Annotated

import typer

from repro.cli.common import Json, option, print_json


def prune(
    results: Annotated[Path, typer.Argument(help="A results folder.")],
    keep: Annotated[int, option("N", "Runs of each machine that keep their logs.", min=0)],
) -> None:
    """Delete the logs, captures and unused records of all but the latest runs."""
    from repro.analysis.evidence import Evidence
    from repro.analysis.gate import standing_faults
    from repro.common.wording import counted, size
    from repro.store.prune import prune_logs

    count, freed = prune_logs(results, keep, standing_faults(Evidence([results]), time.time()))
    print(f"deleted {counted(count, 'log')}, {size(freed)}")


def cache(
    clear: Annotated[
        bool, option("", "Delete the downloads and the replaced packages.", "--clear")
    ] = False,
    everything: Annotated[
        bool, option("", "Delete what `repro setup` made too.", "--clear-all")
    ] = False,
    as_json: Json = False,
) -> None:
    """List or clear what was installed."""
    from repro.common.paths import cache_folder
    from repro.common.wording import size
    from repro.stacks import cache as store

    if clear or everything:
        store.clear(environments=everything)
    root, entries = cache_folder(), list(store.entries())
    if as_json:
        listed = [{"path": str(path), "bytes": count} for path, count in entries]
        print_json({"folder": str(root), "entries": listed})
        return
    for path, count in entries:
        print(f"{size(count):>12}  {path.relative_to(root)}")
    print(f"{size(sum(count for _, count in entries)):>12}  in {root}")
