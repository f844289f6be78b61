"""How the harness scales: `python -m benchmarks.scale [PART...]`, a function a part."""

import sys
import time

import numpy as np
import psutil
from msgspec.structs import replace

from benchmarks.common import measured, project, timed
from repro.records import GpuReadings, Sample
from repro.worker.protocol import Proof
from tests.support.jobs import case, job
from tests.support.project import TINY
from tests.support.runs import CRASH, attempt, write_run


def start(folder):
    print(f"repro --help: {min(measured(folder, '--help')[0] for _ in range(5)):.2f} s")
    for count in (1000, 10_000):
        folder.matrix(TINY | {"seed": list(range(count // 10)), "units": list(range(1, 11))})
        seconds, _ = measured(folder, "run", "-m", "cpu", "--matrix=m.toml", "--collect-only", "-q")
        print(f"collecting {count:,} cases: {seconds:.1f} s")


def history(folder):
    first = case(model="stacked", framework="torch", tier="gpu")
    cases = [replace(first, id=f"case-{n}", name=f"model-{n % 5}") for n in range(500)]
    samples = [Sample(60 * n, n / 1.7, 2**30 + n, 2**28, 2**29) for n in range(1, 17)]
    fields = {
        "steps": 1000,
        "samples": samples,
        "proof": Proof("gpu", 4, 4, 4),
        "step_seconds": 0.01,
    }
    fields |= {"gpu": GpuReadings(peak_bytes=2**30, temperature=70, xid_sources=["NVML"])}
    for night in range(1, 366):
        driver = f"{550 + night // 100}.54"
        attempts = [
            attempt(each.id, driver, **fields | (CRASH if (n + night) % 97 == 0 else {}))
            for n, each in enumerate(cases)
        ]
        write_run(folder.folder / "results", cases, attempts, 1.7e9 + 86_400 * night, logs=False)
        if night in (91, 182, 365):
            seconds, megabytes = measured(folder, "report", "results", "--html=report.html")
            print(f"report on {night} runs of 500 attempts: {seconds:.1f} s, {megabytes:.0f} MB")


def explain(folder):
    block = b"27255/261088 [==>....] - ETA: 51:45 - loss: 0.0130\r" * 9 + (
        b"2020-09-04 15:33:38.188521: I tensorflow/stream_executor/cuda/cuda_dnn.cc:1] cuDNN ok\n"
    )
    with (folder.folder / "big.log").open("wb") as log:
        for megabytes in (100, 1000):
            while log.tell() < megabytes * 10**6:
                log.write(block * 2000)
            log.flush()
            seconds, peak = measured(folder, "explain", "big.log")
            print(f"explain on {megabytes} MB: {seconds:.1f} s, {peak:.0f} MB")


def steps(folder):
    for count in (10_000, 1_000_000):
        folder.matrix(TINY | {"steps": count, "seq_length": 1, "check": False, "cell": "rnn"})
        process, peak = folder.start_run(f"--results={count}"), 0
        while process.poll() is None:
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.2)
        folder.finish(process, 0)
        stored = sum(file.stat().st_size for file in folder.folder.glob(f"{count}/**/*.*"))
        worker = folder.attempts(str(count))[0]["memory_bytes"]
        memory = f"pytest {peak / 1e6:.0f} MB, worker {worker / 1e6:.0f} MB"
        print(f"{count:,} steps: {memory}, {stored:,} bytes stored")


def check(_):
    """The CPU's part of checking embedding-5521 at batch 128: the data and the reference."""
    from repro.worker.check.inputs import Inputs, seeded_weights

    described, random = job(model="embedding-5521", framework="torch"), np.random.RandomState(0)
    layer, began = described.model.layers[1], time.process_time()
    weights, inputs = seeded_weights(layer, 300, random), Inputs(described, layer, 300, random)
    wall = timed(lambda: inputs.expected(layer, weights))
    print(f"check: {time.process_time() - began:.0f} s of CPU, the reference in {wall:.0f} s")


def compare(_):
    from tests.analysis.test_statistics import simulate

    false, tenfold, slower = simulate(1000)
    print(f"compare: false {false:.1%}; found: tenfold rate {tenfold:.1%}, half speed {slower:.1%}")


for part in (start, history, explain, steps, check, compare):
    if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
        with project() as made:
            part(made)
