"""One attempt: train, check, and say that it finished."""

from __future__ import annotations

import contextlib
import importlib
import json
from typing import TYPE_CHECKING, Any

from .events import Events
from .job import Stop
from .progress import OutOfTime, Progress

if TYPE_CHECKING:
    from .job import Json


def main(encoded_job: str) -> None:
    job = json.loads(encoded_job)
    progress = Progress(Events(), job)
    try:
        backend = load_backend(job["framework"])
        backend.configure(job)
        _train(backend, job, progress)
        if job["check"]:
            from .check import check_model

            progress.enter("check")
            progress.send(errors=check_model(backend, job))
        progress.send(finished=True)
    except Stop as stop:
        print(f"{stop.outcome}: {stop.reason}", flush=True)
        progress.send(stopped=[stop.outcome, stop.reason, progress.phase])
    # The interpreter shuts down normally, so that a crash there is seen too.
    progress.enter("exit")


def load_backend(framework: str) -> Any:
    return importlib.import_module(f".{framework}_backend", __package__)


def _train(backend: Any, job: Json, progress: Progress) -> None:
    from .data import Batches

    model = job["model"]
    trainer = backend.Trainer(job, Batches(job), progress)
    progress.device_bytes = trainer.device_bytes
    progress.enter("training")
    epoch = model["steps_per_epoch"] or model["steps"]
    with contextlib.suppress(OutOfTime):
        for first in range(0, model["steps"], epoch):
            trainer.run_epoch(range(first, min(first + epoch, model["steps"])))
            progress.require_finite(trainer.mean_loss())
    # Launches are asynchronous: a fault may only surface once the device is waited for.
    loss = trainer.mean_loss()
    progress.require_finite(loss)
    trainer.synchronize()
    progress.send(last_loss=loss)
