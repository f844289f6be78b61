"""How the harness scales: `python -m benchmarks.scale [PART...]`, a function a part."""

import subprocess
import sys
import time

import psutil
from msgspec.structs import replace

from benchmarks.common import measured, project, timed
from repro.records.journal import GpuReadings, Sample
from repro.worker.protocol import Proof
from tests.support.jobs import case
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
        if night == 365:
            seconds, megabytes = measured(folder, "report", "results", "--html=report.html")
            again, _ = measured(folder, "report", "results", "--html=report.html")
            print(
                f"report on {night} runs: {seconds:.1f} s, {megabytes:.0f} MB; then {again:.1f} s"
            )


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
            grep = ["grep", "-ciE", "cudnn_status|illegal|out of memory", log.name]
            plain = timed(lambda grep=grep: subprocess.run(grep, stdout=subprocess.PIPE))
            print(f"explain on {megabytes} MB: {seconds:.1f} s, {peak:.0f} MB; grep {plain:.1f} s")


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


def cores(folder):
    """The CPU tier with as many threads as it takes by itself."""
    folder.env = {k: v for k, v in folder.env.items() if not k.endswith("_THREADS")}
    alone, two = (timed(lambda n=n: folder.repro("run", "-m", "cpu", f"-n{n}")) for n in (0, 2))
    print(f"smoke: {alone:.0f} s under -n 0, {two:.0f} s under -n 2: {alone / two:.2f}x as fast")


def compare(_):
    from tests.support.nights import simulate

    false, tenfold, slower = simulate(1000)
    print(f"compare: false {false:.1%}; found: tenfold rate {tenfold:.1%}, half speed {slower:.1%}")


if __name__ == "__main__":
    for part in (start, history, explain, steps, cores, compare):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with project() as made:
                part(made)
