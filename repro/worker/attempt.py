"""One attempt: train, check, and say that it finished."""

from __future__ import annotations

import contextlib
import json
import sys
from typing import Any

from .channel import Channel
from .check.layers import check_layers
from .check.network import NetworkCheck
from .job import Job
from .protocol import Finished, Order, Stop, Stopped
from .training.data import epoch_steps
from .training.reporter import OutOfTime, Reporter
from .training.trainer import Life, Trainer, trainer_of


def main(encoded_order: str) -> None:
    order = Order.from_builtins(json.loads(encoded_order))
    reporter = Reporter(order, Channel().write)
    try:
        attempt(order.job, reporter)
    except Stop as stop:
        print(stop, flush=True)
        reporter.send(Stopped(stop.outcome, stop.reason, reporter.phase))
    # The interpreter shuts down normally, so that a crash there is seen too.
    reporter.enter("exit")


def standalone(fields: dict[str, Any]) -> None:
    """In a long script, which has no supervisor: print what one would be told."""

    def write(line: bytes) -> None:
        name, fields = line.decode().split(" ", 1)
        said = f"step {reporter.steps}" if name in ("Stepped", "Sampled") else f"{name} {fields}"
        print(said.strip(), flush=True)

    job = Job.from_builtins(fields)
    reporter = Reporter(Order(job), write)
    try:
        attempt(job, reporter)
    except Stop as stop:
        sys.exit(str(stop))
    doubt = reporter.proof and reporter.proof.doubt(job)
    if reporter.broken or doubt:
        sys.exit(1 if reporter.broken else f"fallback: {doubt}")


def attempt(job: Job, reporter: Reporter) -> None:
    kind = trainer_of(job.framework)
    kind.configure(job)
    trainer = kind(job, reporter)
    last_loss = train(trainer)
    if job.check:
        reporter.enter("check")
        check_layers(trainer)
        NetworkCheck(trainer).run()
    reporter.send(Finished(last_loss, reporter.errors))


def train(trainer: Trainer) -> float:
    job, reporter, life = trainer.job, trainer.reporter, Life(trainer)
    reporter.device_bytes = trainer.device_bytes
    reporter.enter("training")
    epoch = epoch_steps(job)
    with contextlib.suppress(OutOfTime):
        for first in range(0, job.steps, epoch):
            trainer.run_epoch(range(first, min(first + epoch, job.steps)))
            reporter.require_possible(trainer.mean_loss())
    # Launches are asynchronous: a fault may only surface once the device is waited for.
    loss = trainer.mean_loss()
    reporter.require_possible(loss)
    trainer.synchronize()
    life.require(trainer.batches[0][0])
    return loss
