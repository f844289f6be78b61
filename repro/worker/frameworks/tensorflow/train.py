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
        network.train_step = self.trace.watching(network.train_step)
        # A Keras 3 callback is handed the loss as a float, which waits for the device at every
        # step. Wrapping the step functions leaves that choice to the case.
        network.make_train_function()
        network.make_test_function()
        self._train_function, network.train_function = network.train_function, self._train_step
        self._test_function, network.test_function = network.test_function, self._test_step
        self._steps = range(0)
        self._training = self._dataset(lambda: self._steps)
        self._validation = self._dataset(lambda: range(job.model.validation_steps))

    def run_epoch(self, steps: range) -> None:
        self._steps = steps
        validation_steps = self._job.model.validation_steps
        self.network.fit(
            self._training,
            steps_per_epoch=len(steps),
            validation_data=self._validation if validation_steps else None,
            validation_steps=validation_steps or None,
            shuffle=False,
            verbose=0,
        )

    def _dataset(self, steps: Any) -> Any:
        def generate() -> Iterator[tuple[Array, Array]]:
            return (self._batches[step] for step in steps())

        model = self._job.model
        shape, dtype = input_spec(model)
        rows, outputs = model.batch_size, model.layers[-1].units
        shapes = tf.TensorShape([rows, *shape]), tf.TensorShape([rows, outputs])
        types = tf.as_dtype(dtype), tf.float32
        return tf.data.Dataset.from_generator(generate, types, shapes).prefetch(4)

    def _train_step(self, iterator: Any) -> dict[str, Any]:
        if self._reporter.steps:
            self._logs = self._train_function(iterator)
        else:
            with self.trace.first_call():
                self._logs = self._train_function(iterator)
                first_loss = self.mean_loss()
            self._reporter.proved(self.trace.proof(self.network), first_loss)
        self._reporter.step(self.mean_loss() if self._job.read_loss else None)
        return {}

    def _test_step(self, iterator: Any) -> Any:
        logs = self._test_function(iterator)
        self._reporter.validated(float(logs["loss"]))
        return logs

    def mean_loss(self) -> float:
        return float(self._logs["loss"])

    def weights(self) -> list[Array]:
        kinds = keras.layers.RNN, keras.layers.Bidirectional
        recurrent = [each for each in self.network.layers if isinstance(each, kinds)]
        chosen = [*(layer.weights[0] for layer in recurrent), self.network.layers[-1].bias]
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
