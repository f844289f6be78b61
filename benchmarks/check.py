"""What checking costs: `python -m benchmarks.check [gpu] [FRAMEWORK]`.

Each reported model trains with laps and without, in turn, in this process. On a CPU the sequences
are short, so that a step takes about as long as on a card.
"""

import statistics
import time

from benchmarks.common import FRAMEWORKS, TIER
from repro.cases.matrix import shipped_models
from repro.worker.attempt import train
from repro.worker.protocol import Order
from repro.worker.training.laps import Laps
from repro.worker.training.reporter import Reporter
from repro.worker.training.trainer import trainer_of
from tests.support.jobs import job

WARM_UP, STEPS, ROUNDS = 20, 120, 3
CLOCK = time.perf_counter if TIER == "gpu" else time.process_time
ON_A_CPU = {"embedding-5521": {"batch_size": 2, "units": 64, "embedding_size": 32}}


def seconds(described, checked):
    times, kind = {}, trainer_of(described.framework)
    reporter = Reporter(Order(described), lambda _: times.setdefault(reporter.steps, CLOCK()))
    kind.configure(described)
    trainer = kind(described, reporter)
    train(trainer, Laps(trainer) if checked else None)
    return times[STEPS] - times[WARM_UP]


for framework in FRAMEWORKS:
    for model in shipped_models():
        sizes = {"seq_length": 20} | ON_A_CPU.get(model, {}) if TIER == "cpu" else {}
        case = {"model": model, "framework": framework, "steps": STEPS, "validation_steps": 0}
        described = job(tier=TIER, **case, **sizes)
        rounds = [(seconds(described, False), seconds(described, True)) for _ in range(ROUNDS)]
        plain, checked = map(min, zip(*rounds, strict=True))
        step = (
            f"steps of {1000 * statistics.median(a for a, _ in rounds) / (STEPS - WARM_UP):.0f} ms"
        )
        print(f"{framework}, {model}: {plain / checked:.0%} of the speed, {step}", flush=True)
