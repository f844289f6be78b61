"""`repro explain`"""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from repro.cli.common import Json, option, print_json
from repro.common.errors import InputError

LOGGING = "CUDNN_LOGLEVEL_DBG=3 CUDNN_LOGINFO_DBG=1 CUDNN_LOGDEST_DBG=cudnn.log"


def explain(
    log: Annotated[str, typer.Argument(help="A log file, or - for standard input.")],
    as_json: Json = False,
    write_matrix: Annotated[
        Path | None, option("FILE", "Write a matrix with the log's shape.")
    ] = None,
) -> None:
    """Say what went wrong in anyone's log."""
    from repro.diagnosis import explanation
    from repro.diagnosis.diagnose import diagnose
    from repro.diagnosis.logfile import read_chunks

    with contextlib.nullcontext(sys.stdin.buffer) if log == "-" else open(log, "rb") as stream:
        diagnosis = diagnose(read_chunks(stream, log))
    if write_matrix:
        if not diagnosis.shape:
            raise InputError(f"{log}: shows no RNN call; for cuDNN's own log, set {LOGGING}")
        if write_matrix.exists():
            raise InputError(f"{write_matrix}: exists already; choose another name")
        write_matrix.write_text(explanation.as_matrix(diagnosis.shape), encoding="utf-8")
        print(f"wrote {write_matrix}; run it: repro run --matrix {write_matrix}", file=sys.stderr)
    if as_json:
        print_json(explanation.as_json(diagnosis))
    else:
        print(explanation.as_text(diagnosis))
