"""One attempt under compute-sanitizer, for the name of the kernel at fault."""

import re
import shutil
from pathlib import Path

from msgspec.structs import replace

from repro.cases.case import Case, Command
from repro.cases.vary import vary
from repro.export.script import head, short_script, training_lines
from repro.export.trial import log_of, script_case
from repro.records.journal import Attempt
from repro.runner.replay import Replay

# Releases write "at KERNEL+0x1f0 in FILE:LINE", or "at 0x1f0 in KERNEL".
_KERNEL = re.compile(r"^=========\s+at (?:0x\w+ in )?(.+?)(?:\+0x\w+)?(?: in \S+:\d+)?\s*$", re.M)


def guilty_kernel(
    case: Case, failure: Attempt, python: str, folder: Path, replay: Replay, card: str | None
) -> str | None:
    """`python` runs a model's script."""
    tool = shutil.which("compute-sanitizer") or shutil.which(
        "/usr/local/cuda/bin/compute-sanitizer"
    )
    if not tool or case.tier != "gpu" or failure.cause not in ("illegal-access", "launch-failure"):
        return None
    if case.training:
        start = head(case, case.training.framework, failure.stack)
        text = short_script(start, training_lines(case, failure))
        (path := folder / "reproduce.py").write_text(text, encoding="utf-8")
        case = script_case(case, python, path)
    assert isinstance(case.job, Command)
    # Frameworks make calls that are meant to fail, and one of those would be the only report.
    options = ["--print-limit=1", "--report-api-errors=no"]
    # An import can outlast its wait for the first CUDA call, which a child may be the one to make.
    options += ["--launch-timeout=0", "--target-processes=all"]
    job = replace(case.job, arguments=(tool, *options, *case.job.arguments), watch=False)
    # Inside a framework's own pool, a stray access looks legal.
    env = case.env | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "TF_GPU_ALLOCATOR": "cuda_malloc"}
    limits = replace(case.limits, startup=None, stall=None)  # it is many times slower
    checked = vary(replace(case, job=job, limits=limits, env=env), name="compute-sanitizer")
    return kernel_in(log_of(replay.attempt(checked, None, card)))


def kernel_in(output: str) -> str | None:
    found = _KERNEL.search(output)
    return found[1][:500] if found else None
