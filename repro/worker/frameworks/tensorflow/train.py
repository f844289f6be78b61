"""Train through `fit`, as the reporters did."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Iterator

import numpy as np
import tensorflow as tf

from .model import KERAS_3, build_network, input_spec, keras
from .proof import CudnnTrace

if TYPE_CHECKING:
    from ...protocol import Job
    from ...training.data import Batches
    from ...training.reporter import Reporter
    from ..interface import Array


class Trainer:
    def __init__(self, job: Job, batches: Batches, reporter: Reporter) -> None:
        self._job, self._batches, self._reporter = job, batches, reporter
        self.network = network = build_network(job)
        calls = sum(layer.directions for layer in job.model.recurrent)
        self.trace = CudnnTrace(job, calls)
        step = "test_step" if job.inference else "train_step"
        setattr(network, step, self.trace.watching(getattr(network, step)))
        # A Keras 3 callback is handed the loss as a float, which waits for the device at every
        # step. Wrapping the step functions leaves that choice to the case.
        network.make_train_function()
        network.make_test_function()
        if job.inference:
            self._function, network.test_function = network.test_function, self._step
        else:
            self._function, network.train_function = network.train_function, self._step
            self._test_function, network.test_function = (
                network.test_function,
                self._validation_step,
            )
        self._steps = range(0)
        self._data = self._dataset(lambda: self._steps)
        self._validation = self._dataset(lambda: range(job.model.validation_steps))

    def run_epoch(self, steps: range) -> None:
        self._steps = steps
        if self._job.inference:
            self.network.evaluate(self._data, steps=len(steps), verbose=0, return_dict=True)
            return
        validation_steps = self._job.model.validation_steps
        self.network.fit(
            self._data,
            steps_per_epoch=len(steps),
            validation_data=self._validation if validation_steps else None,
            validation_steps=validation_steps or None,
            shuffle=False,
            verbose=0,
        )

    def predict(self, x: Array) -> Array:
        return np.asarray(self.network.predict_on_batch(x))

    def _dataset(self, steps: Any) -> Any:
        def generate() -> Iterator[tuple[Array, Array]]:
            return (self._batches[step] for step in steps())

        model = self._job.model
        shape, dtype = input_spec(model)
        rows, times = model.batch_size, shape[:1] if model.loss_at_every_step else ()
        shapes = (
            tf.TensorShape([rows, *shape]),
            tf.TensorShape([rows, *times, model.layers[-1].width]),
        )
        types = tf.as_dtype(dtype), tf.float32
        return tf.data.Dataset.from_generator(generate, types, shapes).prefetch(4)

    def _step(self, iterator: Any) -> dict[str, Any]:
        if self._reporter.steps:
            self._logs = self._function(iterator)
        else:
            with self.trace.first_call():
                self._logs = self._function(iterator)
                first_loss = self.mean_loss()
            self._reporter.proved(self.trace.proof(self.network), first_loss)
        self._reporter.step(self.mean_loss() if self._job.read_loss else None)
        return {}

    def _validation_step(self, iterator: Any) -> Any:
        logs = self._test_function(iterator)
        self._reporter.validated(float(logs["loss"]))
        return logs

    def mean_loss(self) -> float:
        return float(self._logs["loss"])

    def weights(self) -> list[Array]:
        kinds = keras.layers.RNN, keras.layers.Bidirectional
        recurrent = [each for each in self.network.layers if isinstance(each, kinds)]
        # Biases, which start at zero and so show the smallest step.
        chosen = [
            *(layer.trainable_weights[-1] for layer in recurrent),
            self.network.trainable_weights[-1],
        ]
        return [np.array(weight.numpy()) for weight in chosen]

    def loss_scale(self) -> float:
        optimizer = self.network.optimizer
        if KERAS_3 and hasattr(optimizer, "initial_scale"):
            built = optimizer.built
            return float(optimizer.dynamic_scale.numpy() if built else optimizer.initial_scale)
        return float(getattr(optimizer, "loss_scale", 1.0))

    def synchronize(self) -> None:
        # The loss is known before the backward pass ends; the weights are not.
        for weight in self.network.trainable_weights:
            weight.numpy()

    def device_bytes(self) -> int | None:
        config = tf.config.experimental
        if self._job.tier == "cpu" or not hasattr(config, "get_memory_info"):
            return None
        return int(config.get_memory_info("GPU:0")["current"])
