"""The `repro` command. Commands import what they need when called, so that it starts fast."""

import gc
import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from repro.cases.variables import starred
from repro.cli import (
    bisect,
    compare,
    explain,
    export,
    installs,
    report,
    run,
    shrink,
    space,
    triage,
    watch,
)
from repro.common.errors import InputError, InterruptedRunError, ReproError, with_next
from repro.common.wording import inert

_GROUPS = {
    "My program crashes": ["watch", "triage", "shrink", "export", "explain"],
    "Is this stack safe?": ["setup", "doctor", "run", "report"],
    "Which upgrade broke it?": ["compare", "bisect"],
    "Free disk space": ["prune", "cache"],
}
_CLOSED_PIPE = 141  # as a shell reports SIGPIPE. Never 0, since the verdict was not given.


class _Grouped(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, names in _GROUPS.items():
            formatter.write(f"\n{title}\n")
            with formatter.indentation():
                formatter.write_dl(
                    [(name.ljust(7), self.commands[name].get_short_help_str(99)) for name in names]
                )


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("cudnn-rnn-repro", version("cudnn-rnn-repro"))
        raise typer.Exit


app = typer.Typer(
    cls=_Grouped,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Find out whether this GPU stack runs LSTMs safely, and if not, what stops the crash."""


app.command(context_settings={"allow_interspersed_args": False})(watch.watch)
app.add_typer(bisect.app, name="bisect")
for command in (installs.setup, installs.doctor, space.prune, space.cache):
    app.command()(command)
for module in (triage, shrink, export, explain, run, report, compare):
    app.command()(getattr(module, module.__name__.rpartition(".")[2]))


def main() -> None:
    gc.set_threshold(50_000)  # imports and journals make many objects, and little garbage
    sys.stdout = sys.stdout or io.TextIOWrapper(io.BytesIO())  # it is None after `>&-`
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a log may hold what a terminal's code page lacks
            stream.reconfigure(errors="backslashreplace")
    try:
        code = _call(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        code = _CLOSED_PIPE
    except KeyboardInterrupt:
        code = InterruptedRunError.exit_code
    except ReproError as error:
        code = _refuse(str(error), error.exit_code)
    except OSError as error:
        said = f"{error.filename or 'system'}: {error.strerror or error}"
        code = _refuse(said, InputError.exit_code)
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again as it exits
    gc.freeze()  # or the exit would go through them all
    sys.exit(code)


def _call(arguments: list[str]) -> int | str | None:
    try:
        if arguments == ["run", "--version"]:
            arguments = ["--version"]
        if arguments[:1] == ["watch"]:
            arguments = _notebook_last(arguments)
        if arguments in ([], ["bisect"]):
            arguments = [*arguments, "--help"]
        if arguments[:1] == ["run"]:
            run.run(arguments[1:])  # untouched, so that `--` reaches pytest
        else:
            app(args=arguments, prog_name="repro")
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):  # Typer's 1 would read as no-go
            return _CLOSED_PIPE
        # Typer's code for bad usage is 2, and ours is pytest's.
        if stop.code != 2 or arguments[0] == "run":
            return stop.code
        report.after_failure(arguments)
        return InputError.exit_code
    except BaseException:
        report.after_failure(arguments)
        raise
    return 0


def _notebook_last(arguments: list[str]) -> list[str]:
    """A notebook takes no arguments, so the options after its name are ours."""
    group: Any = typer.main.get_command(app)
    parsed = group.commands["watch"].make_context("watch", arguments[1:], resilient_parsing=True)
    command = list(parsed.params.get("command") or [])
    if not (command and command[0].lower().endswith(".ipynb")):
        return arguments
    return [
        *(word for word in arguments[: -len(command)] if word != "--"),
        *command[1:],
        command[0],
    ]


def _refuse(message: str, code: int) -> int:
    words = sys.argv[1 : 3 if sys.argv[1:2] == ["bisect"] else 2]
    command = ["repro", *(word for word in words if not word.startswith("-")), "--help"]
    print("error:", inert(starred(with_next(message, " ".join(command)))), file=sys.stderr)
    return code
