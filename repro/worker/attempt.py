"""One attempt: train, check, and say that it finished."""

from __future__ import annotations

import contextlib
import importlib
import json
from typing import TYPE_CHECKING, Any

from .events import Events
from .job import Stop
from .reporter import OutOfTime, Reporter

if TYPE_CHECKING:
    from .job import Json


def main(encoded_job: str) -> None:
    job = json.loads(encoded_job)
    reporter = Reporter(Events(), job)
    try:
        backend = load_backend(job["framework"])
        backend.configure(job)
        _train(backend, job, reporter)
        if job["check"]:
            from .check import check_model

            reporter.enter("check")
            reporter.send(errors=check_model(backend, job))
        reporter.send(finished=True)
    except Stop as stop:
        print(f"{stop.outcome}: {stop.reason}", flush=True)
        reporter.send(stopped=[stop.outcome, stop.reason, reporter.phase])
    # The interpreter shuts down normally, so that a crash there is seen too.
    reporter.enter("exit")


def load_backend(framework: str) -> Any:
    return importlib.import_module(f".{framework}_backend", __package__)


def _train(backend: Any, job: Json, reporter: Reporter) -> None:
    from .data import Batches
    from .life import Life

    model = job["model"]
    trainer = backend.Trainer(job, Batches(job), reporter)
    reporter.device_bytes = trainer.device_bytes
    life = Life(model, trainer)
    reporter.enter("training")
    epoch = model["steps_per_epoch"] or model["steps"]
    with contextlib.suppress(OutOfTime):
        for first in range(0, model["steps"], epoch):
            trainer.run_epoch(range(first, min(first + epoch, model["steps"])))
            reporter.require_possible(trainer.mean_loss())
    # Launches are asynchronous: a fault may only surface once the device is waited for.
    loss = trainer.mean_loss()
    reporter.require_possible(loss)
    trainer.synchronize()
    reporter.send(last_loss=loss)
    life.require()
