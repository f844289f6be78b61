"""Options and output that several commands share."""

import sys
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer

from repro.outcomes.vocabulary import DEFAULT_FRAMEWORKS, FRAMEWORKS


def option(value: str, help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=value or None, help=help, **more)


Json = Annotated[bool, option("", "Print JSON, and nothing else.", "--json")]
Html = Annotated[Path | None, option("FILE", "Write a self-contained page.")]
Markdown = Annotated[Path | None, option("FILE", "Write a CI job summary.")]
Pythons = Annotated[
    list[str] | None, option("FRAMEWORK=PATH", "The interpreter for a framework.", "--python")
]
Pins = Annotated[
    list[str] | None, option("PACKAGE==VERSION", "Replace this package in the stack.", "--with")
]
Accept = Annotated[list[str] | None, option("FAULT", "Pass with this known fault.")]
Frameworks = Annotated[
    list[str] | None,
    option(
        "NAME",
        f"{', '.join(FRAMEWORKS)}. Default: {' and '.join(DEFAULT_FRAMEWORKS)}.",
        "--framework",
    ),
]
CaseId = Annotated[
    str | None,
    typer.Argument(metavar="CASE", help="Its id. Not needed if one case of --run fails."),
]
FromRun = Annotated[
    Path | None,
    option("RUN", "Take the case and its failure from here: a run, or shrink's folder.", "--run"),
]
Matrix = Annotated[str | None, option("NAME|FILE", "Take the case from here (default: reported).")]


def print_json(value: object) -> None:
    import msgspec

    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def say(message: str) -> None:
    """Progress, which stays out of the way of --json."""
    from repro.common.wording import inert

    print(inert(message), file=sys.stderr)


def value_of(wanted: str, arguments: list[str]) -> str | None:
    """From a command line that could not be parsed as a whole."""
    words = [word for argument in arguments for word in argument.split("=", argument[:2] == "--")]
    return next((value for name, value in pairwise(words) if name == wanted), None)
