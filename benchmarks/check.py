"""What laps cost: `python -m benchmarks.check [gpu] [FRAMEWORK]`.

On a card, each reported model trains with laps and without, in turn. A CPU's speed wanders by more
than the difference, so there the time that laps take is measured within one run.
"""

import time

from benchmarks.common import FRAMEWORKS, TIER
from repro.cases.matrix import shipped_models
from repro.worker.attempt import train
from repro.worker.protocol import Order
from repro.worker.training.laps import Laps
from repro.worker.training.reporter import Reporter
from repro.worker.training.trainer import trainer_of
from tests.support.jobs import job

WARM_UP, STEPS = 30, 130
CLOCK = time.perf_counter if TIER == "gpu" else time.process_time
# So that a step takes about as long as on a card, or less.
ON_A_CPU = {
    "embedding-5521": {"batch_size": 2, "units": 64, "embedding_size": 32, "seq_length": 200}
}


def seconds(described, checked=True):
    """Of the steps after the warm-up, and how many of those the laps took."""
    times, own, kind = {}, [], trainer_of(described.framework)
    reporter = Reporter(Order(described), lambda _: times.setdefault(reporter.steps, CLOCK()))

    def timed(hook):
        def call(*arguments):
            began = CLOCK()
            hook(*arguments)
            own.append((CLOCK() - began) * (reporter.steps >= WARM_UP))

        return call

    kind.configure(described)
    laps = Laps(trainer := kind(described, reporter))
    laps._before, laps._after = timed(laps._before), timed(laps._after)
    train(trainer, laps if checked else None)
    return times[STEPS] - times[WARM_UP], sum(own)


for framework in FRAMEWORKS:
    for model in shipped_models():
        sizes = {"seq_length": 29} | ON_A_CPU.get(model, {}) if TIER == "cpu" else {}
        case = {"model": model, "framework": framework, "steps": STEPS, "validation_steps": 0}
        checked, own = seconds(described := job(tier=TIER, **case, **sizes))
        plain = seconds(described, False)[0] if TIER == "gpu" else checked - own
        step = f"steps of {1000 * plain / (STEPS - WARM_UP):.0f} ms"
        print(f"{framework}, {model}: {plain / checked:.1%} of the speed, {step}", flush=True)
