"""Tell which cell of a notebook is running and what it raises, under Jupyter or without it."""

from __future__ import annotations

import json
import sys
import traceback
from typing import Any

from ..protocol import CellFailed, InCell
from . import ending, tell

_followed: list[Any] = []


def follow_kernel() -> None:
    """Under Jupyter, a framework is imported inside some cell, and so that one has begun."""
    shell = sys.modules["IPython"].get_ipython() if "ipykernel" in sys.modules else None
    if shell and not _followed:
        _followed.append(shell)
        count = [len(shell.history_manager.input_hist_raw) - 1]

        def before(info: Any) -> None:
            count[0] += 1
            enter(count[0], info.raw_cell)

        enter(count[0], shell.history_manager.input_hist_raw[-1])
        shell.events.register("pre_run_cell", before)
        shell.events.register("post_run_cell", after)


def enter(number: int, source: str) -> None:
    tell.send(InCell(number, (source.strip().splitlines() or [""])[0][:80]))


def after(result: Any) -> None:
    with tell.Guard():
        error = result and result.error_in_exec
        if error:
            said = "".join(traceback.format_exception_only(type(error), error))
            # An event must fit one write to the pipe, and the cause may be at either end.
            tell.send(CellFailed(said if len(said) < 600 else f"{said[:300]}\n{said[-300:]}"))


def main(path: str) -> None:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    class Shell(InteractiveShell):  # type: ignore[misc]
        def enable_gui(self, gui: Any = None) -> None:
            """`%matplotlib inline` asks for this, and there is no window to serve."""

    with open(path, encoding="utf-8-sig") as file:
        every = json.load(file)["cells"]
    code = [cell for cell in every if cell["cell_type"] == "code"]
    sys.argv[:] = [path]
    sys.path.insert(0, "")
    shell = Shell.instance(config=Config(HistoryManager={"enabled": False}), colors="nocolor")
    ending.join()
    for number, cell in enumerate(code, 1):
        tags, source = cell.get("metadata", {}).get("tags", []), "".join(cell["source"])
        if "skip-execution" in tags:
            continue
        enter(number, source)
        result = shell.run_cell(source, store_history=True)
        if not (result.success or "raises-exception" in tags):
            sys.exit(1)
        after(result)
