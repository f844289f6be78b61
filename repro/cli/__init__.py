"""The `repro` command. Commands import what they need when called, so that it starts fast."""

import sys

import typer

from repro.cli import (
    bisect,
    cache,
    compare,
    doctor,
    explain,
    export,
    prune,
    report,
    run,
    setup,
    shrink,
    triage,
    watch,
)
from repro.errors import InputError, ReproError

app = typer.Typer(
    help="Find out whether this GPU stack runs the LSTM models known to crash cuDNN.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(setup.setup)
app.command()(run.run)
app.command(context_settings={"allow_interspersed_args": False})(watch.watch)
app.command()(report.report)
app.command()(compare.compare)
app.command()(explain.explain)
app.command()(doctor.doctor)
app.add_typer(bisect.app, name="bisect")
app.command()(triage.triage)
app.command()(shrink.shrink)
app.command()(export.export)
app.command()(prune.prune)
app.command()(cache.cache)


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        run.run(sys.argv[2:])  # untouched, so that `--` and `-h` reach pytest
    try:
        app(args=sys.argv[1:] or ["--help"], prog_name="repro")
    except SystemExit as stop:
        # Typer's code for bad usage is 2, and ours is pytest's.
        sys.exit(InputError.exit_code if stop.code == 2 else stop.code)
    except ReproError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"error: {error.filename or 'system'}: {error.strerror or error}", file=sys.stderr)
        sys.exit(InputError.exit_code)
