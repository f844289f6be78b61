"""Build and compile a model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import tensorflow as tf

from ...protocol import INITIAL_STATE

if TYPE_CHECKING:
    from ...protocol import Job, Layer, Model


keras = tf.keras
KERAS_3 = hasattr(keras, "ops")
_CLASSES = {"lstm": "LSTM", "gru": "GRU", "rnn": "SimpleRNN"}


def build_network(job: Job) -> Any:
    model, masked = job.model, job.mask != "none"
    shape, dtype = input_spec(model)
    rows = model.batch_size if any(layer.stateful for layer in model.layers) else None
    x = inputs = keras.Input(shape=shape, batch_size=rows, dtype=dtype)
    if masked and model.features:
        x = keras.layers.Masking()(x)
    last_recurrent = model.recurrent[-1]
    for layer in model.layers:
        if layer.is_recurrent:
            sequences = model.loss_at_every_step or layer is not last_recurrent
            given = {"initial_state": _initial_state(layer, x)} if layer.initial_state else {}
            x = build_recurrent(layer, job.cudnn, sequences)(x, **given)
        elif layer.type == "embedding":
            x = keras.layers.Embedding(layer.vocabulary, layer.size, mask_zero=masked)(x)
        elif layer.type == "dropout":
            x = keras.layers.Dropout(layer.rate)(x)
        else:
            # Under mixed precision, the loss still needs float32.
            dtype = "float32" if layer is model.layers[-1] else None
            x = keras.layers.Dense(layer.units, layer.activation, dtype=dtype)(x)
    if model.layers[-1].is_recurrent:
        x = keras.layers.Activation("linear", dtype="float32")(x)
    network = keras.Model(inputs, x)
    optimizer = {"adam": "Adam", "rmsprop": "RMSprop", "sgd": "SGD"}[model.optimizer]
    network.compile(
        optimizer=getattr(keras.optimizers, optimizer)(learning_rate=model.learning_rate),
        loss=_loss_function(model),
        metrics=["accuracy"] if model.accuracy else None,
        # Keras 3 turns XLA on when cuDNN is off, and a control must change one thing only.
        **({"jit_compile": False} if KERAS_3 else {}),
    )
    return network


def _initial_state(layer: Layer, x: Any) -> list[Any]:
    def filled(sequences: Any) -> Any:
        return tf.fill(
            [tf.shape(sequences)[0], layer.units], tf.cast(INITIAL_STATE, sequences.dtype)
        )

    count = layer.directions * len(layer.state_widths)
    return [keras.layers.Lambda(filled, output_shape=(layer.units,))(x) for _ in range(count)]


def input_spec(model: Model) -> tuple[tuple[int | None, ...], Any]:
    length = None if model.lengths else model.seq_length
    return ((length, model.features), "float32") if model.features else ((length,), "int64")


def build_recurrent(layer: Layer, cudnn: bool, sequences: bool, states: bool = False) -> Any:
    name, units, activation = _CLASSES[layer.type], layer.units, layer.activation
    returns = {"return_sequences": sequences, "return_state": states, "stateful": layer.stateful}
    dropouts = {"dropout": layer.dropout, "recurrent_dropout": layer.recurrent_dropout}
    if cudnn:
        result = getattr(keras.layers, name)(units, activation, **dropouts, **returns)
    else:
        # The generic wrapper never uses cuDNN, in any Keras release.
        cell = getattr(keras.layers, name + "Cell")(units, activation, **dropouts)
        result = keras.layers.RNN(cell, **returns)
    parts = [result]
    if layer.bidirectional:
        result = keras.layers.Bidirectional(result)
        parts = [result, result.forward_layer, result.backward_layer]
    for part in parts:
        part.supports_masking = True  # Keras 3.16 would hand no mask to the next layer
        if states and hasattr(part, "inner_loop"):
            part.inner_loop = _listing_states(part.inner_loop)
    return result


def _listing_states(inner_loop: Any) -> Any:
    """Through cuDNN, early Keras 3 gives a GRU's state bare, and then fails to unpack it."""

    def listed(*arguments: Any, **named: Any) -> Any:
        last, outputs, states = inner_loop(*arguments, **named)
        return last, outputs, tf.nest.flatten(states)

    return listed


def _loss_function(model: Model) -> Any:
    if model.loss == "mse":
        return keras.losses.MeanSquaredError()
    if model.loss == "binary-crossentropy":
        return keras.losses.BinaryCrossentropy(from_logits=model.has_logits)
    return keras.losses.CategoricalCrossentropy(from_logits=model.has_logits)
