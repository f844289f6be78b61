"""`repro cache`"""

from typing import Annotated

import typer

from repro.cli.common import Json, print_json


def cache(
    clear: Annotated[
        bool, typer.Option("--clear", help="Delete the downloads and the replaced packages.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--clear-all", help="Delete what `repro setup` made too.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List or clear what was installed."""
    from repro.shipped import cache_folder
    from repro.stacks import cache as store
    from repro.wording import size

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
