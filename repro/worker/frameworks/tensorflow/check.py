"""One recurrent layer with given weights, for the check."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from ...check.reference import Answer
from .model import build_recurrent
from .proof import CudnnTrace

if TYPE_CHECKING:
    from ...check.compare import Inputs
    from ...protocol import Job, Layer, Proof
    from ..interface import Weights


class SeededLayer:
    def __init__(self, job: Job, layer: Layer, weights: Weights) -> None:
        self._layer = build_recurrent(layer, job.cudnn, sequences=True, states=True)
        self._directions = layer.directions
        self._layer.build((None, None, weights[0][0].shape[0]))
        self._layer.set_weights([weight for group in weights for weight in group])
        self._trace = CudnnTrace(job, layer.directions)
        # As a graph, because eager Keras answers a cuDNN error by quietly not using cuDNN.
        self._pass = tf.function(self._trace.watching(self._forward_and_backward), autograph=False)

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

    def run(self, inputs: Inputs) -> tuple[Answer, Proof]:
        mask = None if inputs.lengths is None else inputs.mask
        with self._trace.first_call():
            output, states, dx, gradients = self._pass(
                inputs.x, mask, np.array(inputs.rows), inputs.d_output, inputs.d_states
            )
            flat = [gradient.numpy() for gradient in gradients]
        grouped = [flat[i : i + 3] for i in range(0, len(flat), 3)]
        answer = Answer(output.numpy(), states.numpy(), dx.numpy(), grouped)
        return answer, self._trace.proof(self._layer)
