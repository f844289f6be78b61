"""`repro run`"""

import os
import sys
from typing import Annotated

import typer


def run(options: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Run the suite: on the GPU if there is a driver, else on the CPU. Takes pytest's options."""
    import pytest

    # The folder's own pytest settings and conftest.py belong to some other project.
    apart = [
        f"--config-file={os.devnull}",
        "--rootdir=.",
        "--noconftest",
        "--import-mode=importlib",
    ]
    sys.exit(pytest.main(["-prepro.plugin", "--repro-run", *apart, *(options or [])]))
