"""Models in Keras 2 or 3 on TensorFlow, trained through `fit`."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING, Any, Iterator

import numpy as np
import tensorflow as tf

from .job import GATES, Stop, directions, has_logits, recurrent_layers
from .reference import Answer
from .tensorflow_proof import CudnnTrace

if TYPE_CHECKING:
    from .check import Inputs
    from .data import Batches
    from .job import Array, Json, Weights
    from .reporter import Reporter

keras = tf.keras
KERAS_3 = hasattr(keras, "ops")
# TensorFlow imports these on first use, which a forked child would pay for every time.
LAZY_IMPORTS = [
    f"tensorflow.python.data.ops.{name}_op"
    for name in ("flat_map", "from_generator", "from_tensors", "prefetch")
]

_CELLS = {"lstm": "LSTM", "gru": "GRU", "rnn": "SimpleRNN"}


def configure(job: Json) -> None:
    if KERAS_3 and keras.backend.backend() != "tensorflow":
        raise Stop("error", f"Keras is set to the {keras.backend.backend()} backend")
    if job["tier"] == "gpu":
        _configure_gpu(job)
    allow_tf32(job["precision"] == "tf32")
    if job["precision"].endswith("16"):
        if not hasattr(keras.mixed_precision, "set_global_policy"):
            raise Stop("not-run", f"TensorFlow {tf.__version__} has no {job['precision']} training")
        keras.mixed_precision.set_global_policy("mixed_" + job["precision"])
    random.seed(job["seed"])
    getattr(keras.utils, "set_random_seed", tf.random.set_seed)(job["seed"])


def _configure_gpu(job: Json) -> None:
    config = tf.config.experimental
    gpus = config.list_physical_devices("GPU")
    if not gpus:
        raise Stop("fallback", f"TensorFlow {tf.__version__} cannot see the GPU")
    if job["memory_growth"]:
        config.set_memory_growth(gpus[0], True)
    if job["memory_share"]:
        # TensorFlow 2.22 rounds its first block up to 2 MiB, and past its limit it has none.
        limit = max(2, round(job["memory_share"] * job["card_bytes"]) // 2**21 * 2)
        config.set_virtual_device_configuration(
            gpus[0], [config.VirtualDeviceConfiguration(memory_limit=limit)]
        )


def allow_tf32(allowed: bool) -> None:
    # Releases without the switch predate TF32.
    if hasattr(tf.config.experimental, "enable_tensor_float_32_execution"):
        tf.config.experimental.enable_tensor_float_32_execution(allowed)


def build(job: Json) -> Any:
    model, masked = job["model"], job["mask"] != "none"
    shape, dtype = _input(model)
    x = inputs = keras.Input(shape=shape, dtype=dtype)
    if masked and model["features"]:
        x = keras.layers.Masking()(x)
    last_recurrent = recurrent_layers(model)[-1]
    for layer in model["layers"]:
        if layer["type"] in GATES:
            x = _recurrent(layer, job["cudnn"], sequences=layer is not last_recurrent)(x)
        elif layer["type"] == "embedding":
            x = keras.layers.Embedding(layer["vocabulary"], layer["size"], mask_zero=masked)(x)
        elif layer["type"] == "dropout":
            x = keras.layers.Dropout(layer["rate"])(x)
        else:
            # Under mixed precision, the loss still needs float32.
            dtype = "float32" if layer is model["layers"][-1] else None
            x = keras.layers.Dense(layer["units"], layer["activation"], dtype=dtype)(x)
    network = keras.Model(inputs, x)
    optimizer = {"adam": "Adam", "rmsprop": "RMSprop"}[model["optimizer"]]
    network.compile(
        optimizer=getattr(keras.optimizers, optimizer)(learning_rate=model["learning_rate"]),
        loss=_loss(model),
        metrics=["accuracy"] if model["accuracy"] else None,
        # Keras 3 turns XLA on when cuDNN is off, and a control must change one thing only.
        **({"jit_compile": False} if KERAS_3 else {}),
    )
    return network


def _input(model: Json) -> tuple[tuple[int | None, ...], Any]:
    length = None if model["lengths"] else model["seq_length"]
    return ((length, model["features"]), "float32") if model["features"] else ((length,), "int64")


def _recurrent(layer: Json, cudnn: bool, sequences: bool, states: bool = False) -> Any:
    name, units, activation = _CELLS[layer["type"]], layer["units"], layer["activation"]
    returns = {"return_sequences": sequences, "return_state": states}
    if cudnn:
        result = getattr(keras.layers, name)(units, activation, **returns)
    else:
        # The generic wrapper never uses cuDNN, in any Keras release.
        cell = getattr(keras.layers, name + "Cell")(units, activation)
        result = keras.layers.RNN(cell, **returns)
    parts = [result]
    if layer["bidirectional"]:
        result = keras.layers.Bidirectional(result)
        parts = [result, result.forward_layer, result.backward_layer]
    for part in parts:
        part.supports_masking = True  # Keras 3.16 would hand no mask to the next layer
    return result


def _loss(model: Json) -> Any:
    if model["loss"] == "mse":
        return keras.losses.MeanSquaredError()
    if model["loss"] == "binary-crossentropy":
        return keras.losses.BinaryCrossentropy(from_logits=has_logits(model))
    return keras.losses.CategoricalCrossentropy(from_logits=has_logits(model))


class Trainer:
    def __init__(self, job: Json, batches: Batches, reporter: Reporter) -> None:
        self._job, self._batches, self._reporter = job, batches, reporter
        self.network = network = build(job)
        calls = sum(map(directions, recurrent_layers(job["model"])))
        self.trace = CudnnTrace(job, calls, KERAS_3)
        network.train_step = self.trace.watching(network.train_step)
        # A Keras 3 callback is handed the loss as a float, which waits for the device at every
        # step. Wrapping the step functions leaves that choice to the case.
        network.make_train_function()
        network.make_test_function()
        self._train_function, network.train_function = network.train_function, self._train_step
        self._test_function, network.test_function = network.test_function, self._test_step
        self._steps = range(0)
        self._training = self._dataset(lambda: self._steps)
        self._validation = self._dataset(lambda: range(job["model"]["validation_steps"]))

    def run_epoch(self, steps: range) -> None:
        self._steps = steps
        validation_steps = self._job["model"]["validation_steps"]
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

        model = self._job["model"]
        shape, dtype = _input(model)
        rows, outputs = model["batch_size"], model["layers"][-1]["units"]
        shapes = tf.TensorShape([rows, *shape]), tf.TensorShape([rows, outputs])
        types = tf.as_dtype(dtype), tf.float32
        return tf.data.Dataset.from_generator(generate, types, shapes).prefetch(4)

    def _train_step(self, iterator: Any) -> Json:
        if self._reporter.steps:
            self._logs = self._train_function(iterator)
        else:
            with self.trace.first_call():
                self._logs = self._train_function(iterator)
                first_loss = self.mean_loss()
            self._reporter.send(proof=self.trace.proof(self.network), first_loss=first_loss)
        self._reporter.step(self.mean_loss() if self._job["read_loss"] else None)
        return {}

    def _test_step(self, iterator: Any) -> Any:
        logs = self._test_function(iterator)
        self._reporter.require_possible(float(logs["loss"]), "validation loss")
        self._reporter.alive()
        return logs

    def mean_loss(self) -> float:
        return float(self._logs["loss"])

    def weights(self) -> list[Array]:
        """One matrix of each recurrent layer, and last the output's bias."""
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
        if self._job["tier"] == "cpu" or not hasattr(config, "get_memory_info"):
            return None
        return int(config.get_memory_info("GPU:0")["current"])


class Twin:
    """One recurrent layer with given weights, for the check."""

    def __init__(self, job: Json, layer: Json, weights: Weights) -> None:
        self._layer = _recurrent(layer, job["cudnn"], sequences=True, states=True)
        self._directions = directions(layer)
        self._layer.build((None, None, weights[0][0].shape[0]))
        self._layer.set_weights([weight for group in weights for weight in group])
        self._trace = CudnnTrace(job, directions(layer), KERAS_3)
        # As a graph, because eager Keras answers a cuDNN error by quietly not using cuDNN.
        self._pass = tf.function(self._trace.watching(self._forward_and_backward), autograph=False)
        self.proof: Json = {}

    def _forward_and_backward(
        self, x: Any, mask: Any, rows: Any, d_output: Any, d_states: Any
    ) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = self._layer(x, mask=mask, training=True)
            output, *each_state = (tf.cast(result, "float32") for result in results)
            shape = x.shape[0], self._directions, -1, each_state[0].shape[-1]
            states = tf.reshape(tf.stack(each_state, 1), shape)
            product = tf.reduce_sum(tf.gather(output, rows) * d_output)
            product += tf.reduce_sum(tf.gather(states, rows) * d_states)
        dx, *gradients = tape.gradient(product, [x, *self._layer.trainable_weights])
        return output, states, tf.gather(dx, rows), gradients

    def run(self, inputs: Inputs) -> Answer:
        """All outputs and states, the input gradient of the chosen rows, the weight gradients."""
        mask = None if inputs.lengths is None else inputs.mask
        with self._trace.first_call():
            output, states, dx, gradients = self._pass(
                inputs.x, mask, np.array(inputs.rows), inputs.d_output, inputs.d_states
            )
            flat = [gradient.numpy() for gradient in gradients]
        self.proof = self._trace.proof(self._layer)
        grouped = [flat[i : i + 3] for i in range(0, len(flat), 3)]
        return Answer(output.numpy(), states.numpy(), dx.numpy(), grouped)
