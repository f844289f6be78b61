"""Check on a real GPU all that CI cannot, and print the figures that the docs need.

It uses the frameworks that `pytest -m gpu` would, and other options go to `repro run`. The only
faults that it causes are an out-of-memory error under a cap, a sequence that cuDNN refuses, and a
device-side assert in its own process. Each part ends within 8 minutes, and all that it found
stays in the folder, so parts may be run one at a time.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomli_w

from repro.cases.memory import CUDA_CONTEXT, estimate
from repro.common.paths import MATRICES, ROOT
from repro.common.wording import GIB, size
from repro.records.journal import Attempt
from repro.stacks.environment import Environments, parse_framework, parse_pythons
from repro.store.finding import find_runs, load_latest
from repro.store.run import Run, load_run
from repro.worker.tolerance import BOUNDS

Table = dict[str, Any]
Completed = subprocess.CompletedProcess[str]
ONE = {"model": "lstm-256", "steps": 10, "seed": 0}
SMALL = {"batch_size": 3, "units": 8, "seq_length": 12, "steps": 2, "validation_steps": 1}
PART_SECONDS = 440  # and up to 30 more to stop a run
ASSERT = "import torch; torch.ones(2).cuda()[torch.tensor([5]).cuda()]; torch.cuda.synchronize()"


class Check:
    def __init__(self, folder: Path, small: bool, options: list[str]) -> None:
        self.results: list[bool] = []
        self._folder, self._small, self._options = folder, small, options
        self._pythons = [option for option in options if option.startswith("--python=")]
        self._deadline = 0.0

    def part(self, name: str) -> None:
        self._deadline = time.monotonic() + PART_SECONDS
        self.say(f"{name}:")
        try:
            PARTS[name](self)
        except subprocess.TimeoutExpired:
            self._claim("it ended in time", False, "what it made so far is kept")

    def say(self, *words: object) -> None:
        print(*words, flush=True)
        with (self._folder / "summary.txt").open("a", encoding="utf-8") as kept:
            print(*words, file=kept)

    def first(self) -> None:
        """What matters most, in case the card is taken away after one part."""
        self.matrix("reported", "--budget=150s")
        precisions = ["float32", "tf32", "float16", "bfloat16"]
        small = {"model": "stacked", "steps": 100, "cell": ["lstm", "gru"], "precision": precisions}
        ran = _ran(self._run("laps", {"cases": [small]}, "--budget=90s"))
        laps = [
            max((v for k, v in a.errors.items() if k.startswith("lap")), default=0) for a in ran
        ]
        self.say(f"     {laps.count(0)} of {len(laps)} cases repeated their laps bit for bit")
        law = {"law": "devices", "framework": ["tensorflow", "torch"], "steps": 12}
        budget = [] if self._small else ["--budget=90s"]
        self._run("laws-devices", {"cases": [law]}, *budget, shrinkable=False)

    def basics(self) -> None:
        doctor = self._repro("doctor", "--json", *self._pythons)
        findings = json.loads(doctor.stdout)["findings"]
        self._claim("the doctor finds no fault", doctor.returncode == 0, findings)
        axes = [
            ONE,
            ONE | {"cudnn": False},
            ONE | {"cell": "gru", "precision": "float16", "mask": "right"},
            ONE | {"precision": "bfloat16", "memory_fraction": 0.5, "read_loss": False},
            ONE | {"memory_growth": True, "framework": "tensorflow"},
        ]
        run = self._run("axes", {"cases": axes})
        ran = _ran(run)
        self.say(*{f"     {attempt.stack}\n" for attempt in ran})
        stacks = [attempt.stack for attempt in ran]
        self._claim("the stack is whole", all(s.driver and s.cuda and s.cudnn for s in stacks))
        self._claim("NVML gave peak memory", all(a.gpu and a.gpu.peak_bytes for a in ran))
        self._claim("Xids were watched", all(a.gpu and a.gpu.xid_sources for a in ran))
        self._claim("attempts were forked", all(a.isolation == "fork" for a in ran), run.notes)

        spawned = self._run("spawn", {"cases": [ONE]}, "--isolation=spawn")
        forked = {attempt.case: attempt.first_loss for attempt in ran}
        pairs = [(attempt.first_loss, forked[attempt.case]) for attempt in _ran(spawned)]
        self._claim("fork and spawn agree", all(a is not None and a == b for a, b in pairs), pairs)
        for attempt in _ran(spawned):
            self._export(spawned, attempt)

    def faults(self) -> None:
        long = {"model": "rmsprop-120", "framework": "torch", "batch_size": 2, "steps": 1}
        cases = [
            {"model": "embedding-5521", "memory_limit_gib": 0.5, "expect": "out-of-memory"},
            long | {"seq_length": 65_536, "check": False, "expect": "cudnn-not-supported"},
        ]
        causes = {"a cap gives": "out-of-memory", "65,536 steps give": "cudnn-not-supported"}
        if "--framework=tensorflow" not in self._options:
            expected = {"cause": "device-assert", "outcome": "error"}
            command = [self._python("torch"), "-c", ASSERT]
            cases.append({"name": "assert", "command": command, "expect": expected})
            causes["a bad index gives"] = "device-assert"
        else:
            del causes["65,536 steps give"]
        ran = _ran(self._run("faults", {"cases": [*cases, ONE | SMALL]}, shrinkable=False))
        for fault, cause in causes.items():
            self._claim(f"{fault} {cause}", any(a.cause == cause for a in ran))
        self.say("     their Xids:", [xid for a in ran if a.gpu for xid in a.gpu.xids])

    def matrix(self, name: str, *options: str) -> None:
        table = tomllib.loads((MATRICES / f"{name}.toml").read_text(encoding="utf-8"))
        self._run(name, table, *options, shrinkable=name not in ("features", "laws"))

    def memory(self) -> None:
        """The estimate is within 15% if a case fits a cap 15% above it, and not one 15% below."""
        shapes = [
            {"model": "embedding-5521", "batch_size": 8},
            {"model": "imdb", "batch_size": 128, "cell": "gru"},
            {"model": "stacked", "batch_size": 512, "units": 512},
            {"model": "rmsprop-120", "batch_size": 16_384},
        ]
        shapes = [shape | {"steps": 3, "validation_steps": 0, "check": False} for shape in shapes]
        run, capped = self._run("memory", {"cases": shapes}), []
        for attempt in _ran(run):
            case = run.cases[attempt.case]
            job = case.training
            assert job
            estimated = estimate(job.model, job.framework).total
            peak = size((attempt.gpu and attempt.gpu.peak_bytes) or 0)
            self.say(
                f"     {case.id}: estimated {size(estimated)}; with caches the card held {peak}"
            )
            (shape,) = [each for each in shapes if each["model"] == case.name]
            gib = (estimated - CUDA_CONTEXT) / GIB
            for factor, more in [(1.15, {}), (0.85, {"expect": "out-of-memory"})]:
                limit = {"framework": job.framework, "memory_limit_gib": round(factor * gib, 2)}
                capped.append(shape | limit | more)
        if not self._small:  # where fixed costs outweigh all that is estimated
            run = self._run("memory-capped", {"cases": capped})
            fitted = [a.case for a in _ran(run) if run.cases[a.case].expect and not a.failed]
            self._claim("nothing fits in 85% of its estimate", not fitted, fitted)

    def speed(self) -> None:
        """In the interpreters that `pytest -m gpu` finds by itself."""
        only = [o.partition("=")[2] for o in self._options if o.startswith("--framework=")]
        for name in ("isolation", "throughput"):
            command = [sys.executable, "-m", f"benchmarks.{name}", "gpu", *only]
            done = self._call(command, ROOT)
            self.say(done.stdout)
            self._claim(f"the {name} benchmark ran", done.returncode == 0)

    def print_errors(self) -> None:
        """Of every run in the folder."""
        runs = map(load_run, find_runs(self._folder))
        errors = sorted(pair for run in runs for a in run.attempts for pair in a.errors.items())
        self.say("\nthe check's worst errors, for calibrating its tolerances:")
        for kind, error in dict(errors).items():
            *_, precision, tensor = kind.split()
            self.say(f"  {kind}: {error:.1e}; floor and ceiling {BOUNDS[tensor][precision]}")

    def _run(self, name: str, matrix: Table, *options: str, shrinkable: bool = True) -> Run:
        if self._small and shrinkable:
            cases = [
                case | {"gpu": case.get("gpu", {}) | SMALL | {"seed": number}}
                for number, case in enumerate(matrix["cases"])
            ]
            matrix = matrix | {"cases": cases}
        path, results, began = self._folder / f"{name}.toml", self._folder / name, time.monotonic()
        path.write_text(tomli_w.dumps(matrix), encoding="utf-8")
        chosen = [f"--matrix={path}", f"--results={results}", *options, *self._options]
        done = self._repro("run", "-q", "-m", "gpu", *chosen)
        claim = f"the {name} run is green, in {time.monotonic() - began:.0f} s"
        self._claim(claim, done.returncode == 0, done.stdout)
        if done.returncode not in (0, 1):
            sys.exit(done.returncode)
        return load_latest(results)

    def _repro(self, *arguments: str) -> Completed:
        return self._call([sys.executable, "-m", "repro", *arguments])

    def _call(self, command: list[str], folder: Path | None = None) -> Completed:
        """At the deadline it gets SIGTERM, on which a run stores what it has and cleans up."""
        pipes: Table = {"stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=folder, **pipes) as process:
            try:
                out = process.communicate(timeout=max(0, self._deadline - time.monotonic()))[0]
            except subprocess.TimeoutExpired:
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.say(process.communicate(timeout=30)[0][-4000:])
                process.kill()
                raise
        return subprocess.CompletedProcess(command, process.returncode, out)

    def _export(self, run: Run, attempt: Attempt) -> None:
        out = self._folder / f"export-{attempt.id}"
        self._repro("export", attempt.case, f"--run={run.folders[0]}", f"--out={out}", "--long")
        command = [self._python(str(run.cases[attempt.case].framework)), str(out / "reproduce.py")]
        done = self._call(command)
        loss = float(done.stdout.partition('"first_loss":')[2].partition("}")[0] or "nan")
        agrees = done.returncode == 0 and abs(loss - (attempt.first_loss or 0)) < 1e-4
        self._claim("the exported script agrees", agrees, done.stdout)

    def _python(self, framework: str) -> str:
        pythons = parse_pythons(option.removeprefix("--python=") for option in self._pythons)
        return Environments(pythons).named(parse_framework(framework)).interpreter

    def _claim(self, claim: str, holds: object, otherwise: object = "") -> None:
        self.results.append(bool(holds))
        self.say("ok  " if holds else "FAIL", claim, "" if holds else f"\n{otherwise}")


# The most telling first.
PARTS: dict[str, Callable[[Check], None]] = {
    "first": Check.first,
    "basics": Check.basics,
    "features": lambda check: check.matrix("features"),
    "memory": Check.memory,
    "faults": Check.faults,
    "laws": lambda check: check.matrix("laws", "--budget=6m"),
    "reported": lambda check: check.matrix("reported", "--budget=6m"),
    "field": lambda check: check.matrix("field", "--budget=6m"),
    "smoke": lambda check: check.matrix("smoke", "--isolation=spawn"),
    "speed": Check.speed,
}


def _ran(run: Run) -> list[Attempt]:
    return [attempt for attempt in run.attempts if attempt.ran]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", nargs="?", type=Path, default="results/gpu-check")
    parser.add_argument("--part", action="append", choices=PARTS, help="default: all, in order")
    parser.add_argument("--small", action="store_true", help="a rehearsal, at small sizes")
    arguments, options = parser.parse_known_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    check, began = Check(arguments.folder.absolute(), arguments.small, options), time.monotonic()
    for part in arguments.part or PARTS:
        check.part(part)
    check.print_errors()
    passed, failed = check.results.count(True), check.results.count(False)
    check.say(f"{passed} passed, {failed} failed in {time.monotonic() - began:.0f} s")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
