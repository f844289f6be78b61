"""Check on a real GPU all that CI cannot: `python scripts/gpu_check.py [FOLDER] [repro options]`.

It uses the frameworks that `pytest -m gpu` would, and aims at under 10 minutes. The only faults
that it causes are an out-of-memory error under a cap and a device-side assert in its own process.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import tomli_w

from repro.cases.case import Training
from repro.cases.memory import estimate
from repro.diagnosis.environment import interpreter_for
from repro.results.run import Run, load_latest
from repro.runner.settings import parse_framework, parse_pythons
from repro.wording import size

FOLDER = Path(sys.argv[1] if sys.argv[1:] else "results/gpu-check").absolute()
OPTIONS = sys.argv[2:]
PYTHONS = [option for option in OPTIONS if option.startswith("--python=")]
SMALL = {"model": "lstm-256", "steps": 10}
ASSERT = "import torch; torch.ones(2).cuda()[torch.tensor([5]).cuda()]; torch.cuda.synchronize()"
results: list[bool] = []


def repro(*arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "repro", *arguments]
    return subprocess.run(command, text=True, stdout=subprocess.PIPE)


def run(name: str, cases: list[dict[str, object]] | None, *options: str) -> Run:
    matrix = FOLDER / f"{name}.toml"
    if cases:
        matrix.write_text(tomli_w.dumps({"cases": cases}))
    chosen = [f"--matrix={matrix if cases else name}", f"--results={FOLDER / name}"]
    done = repro("run", "-q", "-m", "gpu", *chosen, *options, *OPTIONS)
    check(f"the {name} run is green", done.returncode == 0, done.stdout)
    if not (FOLDER / name).exists():
        sys.exit(1)
    return load_latest(FOLDER / name)


def check(claim: str, holds: object, otherwise: object = "") -> None:
    results.append(bool(holds))
    print("ok  " if holds else "FAIL", claim, "" if holds else f"\n{otherwise}", flush=True)


def python(framework: str) -> str:
    pythons = parse_pythons(option.removeprefix("--python=") for option in PYTHONS)
    return interpreter_for(parse_framework(framework), pythons)


def main() -> int:
    began = time.monotonic()
    FOLDER.mkdir(parents=True, exist_ok=True)
    doctor = repro("doctor", "--json", *PYTHONS)
    check(
        "the doctor finds no fault", doctor.returncode == 0, json.loads(doctor.stdout)["findings"]
    )

    smoke = run("smoke", None)
    ran = [attempt for attempt in smoke.attempts if attempt.ran]
    frameworks = sorted({str(smoke.cases[attempt.case].framework) for attempt in ran})
    print(*{attempt.stack for attempt in ran}, sep="\n")
    check("cuDNN ran backward", all(a.proof and a.proof.backward for a in ran), ran)
    check("the stack is whole", all(a.stack.driver and a.stack.cuda and a.stack.cudnn for a in ran))
    check("NVML gave peak memory", all(a.gpu and a.gpu.peak_bytes for a in ran))
    check("Xids were watched", all(a.gpu and a.gpu.xid_sources for a in ran))
    check("attempts were forked", all(a.isolation == "fork" for a in ran), smoke.notes)

    axes = run(
        "axes",
        [
            SMALL,
            SMALL | {"cudnn": False},
            SMALL | {"cell": ["gru", "rnn"]},
            SMALL | {"precision": ["float32", "float16"], "mask": "right"},
            SMALL | {"memory_fraction": 0.5},
            SMALL | {"memory_growth": True, "framework": "tensorflow"},
            {"model": "imdb", "steps": 200, "batch_size": 8, "read_loss": False, "check": False},
            {"model": "embedding-5521", "memory_limit_gib": 2, "expect": "out-of-memory"},
        ],
    )
    capped = [attempt for attempt in axes.attempts if "limit2gib" in attempt.case and attempt.ran]
    check("a cap gives out-of-memory", {attempt.cause for attempt in capped} == {"out-of-memory"})

    spawned = run("spawn", [SMALL], "--isolation=spawn", "--no-check")
    forked = {attempt.case: attempt.first_loss for attempt in axes.attempts}
    pairs = [(a.first_loss, forked[a.case]) for a in spawned.attempts if a.ran]
    check("fork and spawn agree", all(a is not None and a == b for a, b in pairs), pairs)
    for attempt in filter(lambda attempt: attempt.first_loss, spawned.attempts):
        out = FOLDER / f"export-{attempt.id}"
        repro("export", attempt.case, f"--run={FOLDER / 'spawn'}", f"--out={out}")
        command = [python(str(spawned.cases[attempt.case].framework)), str(out / "reproduce.py")]
        printed = subprocess.run(command, text=True, capture_output=True).stdout
        loss = float(printed.partition("step 1 loss")[2].partition("\n")[0] or "nan")
        check("the exported script agrees", abs(loss - (attempt.first_loss or 0)) < 1e-4, printed)

    if "torch" in frameworks:
        asserting = {"name": "assert", "command": [python("torch"), "-c", ASSERT]}
        after = run(
            "assert",
            [asserting | {"expect": {"cause": "device-assert", "outcome": "error"}}, SMALL],
        )
        check("a device-side assert is recognised", after.attempts[0].excuse == "expected")
        print("     its Xids:", after.attempts[0].gpu and after.attempts[0].gpu.xids)

    print("\nworst errors, for calibrating the tolerances:")
    errors = [error for attempt in ran + axes.attempts for error in attempt.errors.items()]
    for kind, error in dict(sorted(errors)).items():
        print(f"  {kind}: {error:.1e}")
    print("estimated and measured memory (TensorFlow takes the whole card, so torch only):")
    for attempt in ran:
        job = smoke.cases[attempt.case].job
        if isinstance(job, Training) and job.framework == "torch" and attempt.gpu:
            estimated = estimate(job.model, "torch").total
            print(f"  {attempt.case}: {size(estimated)}, {size(attempt.gpu.peak_bytes or 0)}")
    failed = results.count(False)
    print(f"{len(results) - failed} passed, {failed} failed in {time.monotonic() - began:.0f} s")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
