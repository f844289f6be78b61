"""One recurrent layer with given weights, for the check."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from ...check.reference import Answer, Gradients
from .model import build_recurrent
from .proof import CudnnTrace

if TYPE_CHECKING:
    from ...check.inputs import Inputs
    from ...protocol import Job, Layer, Proof
    from ..interface import Weights


class SeededLayer:
    def __init__(self, job: Job, layer: Layer, weights: Weights) -> None:
        self._layer = build_recurrent(layer, job.cudnn, sequences=True, states=True)
        self._directions, self._inference = layer.directions, job.inference
        self._layer.build((None, None, weights[0][0].shape[0]))
        self._layer.set_weights([weight for group in weights for weight in group])
        self._trace = CudnnTrace(job, layer.directions)
        # As a graph, because eager Keras answers a cuDNN error by quietly not using cuDNN.
        self._pass = tf.function(self._trace.watching(self._forward_and_backward), autograph=False)

    def _forward_and_backward(
        self, given: list[Any], mask: Any, rows: Any, cotangents: list[Any]
    ) -> Any:
        """Keras lists states by direction and then by kind."""
        with tf.GradientTape() as tape:
            tape.watch(given)
            x, *states = given
            initial = [state[:, way] for way in range(self._directions) for state in states]
            named = {"initial_state": initial} if initial else {}
            results = self._layer(x, mask=mask, training=not self._inference, **named)
            output, *listed = (tf.cast(result, "float32") for result in results)
            kinds = len(listed) // self._directions
            results = [output, *(tf.stack(listed[kind::kinds], 1) for kind in range(kinds))]
            product = sum(
                tf.reduce_sum(tf.gather(a, rows) * b) for a, b in zip(results, cotangents)
            )
        if self._inference:
            return results, [], []
        by_row, of_weights = tape.gradient(product, [given, self._layer.trainable_weights])
        return results, [tf.gather(each, rows) for each in by_row], of_weights

    def run(self, inputs: Inputs) -> tuple[Answer, Proof]:
        given, cotangents = [inputs.x, *inputs.initial_states], [inputs.d_output, *inputs.d_states]
        with self._trace.first_call():
            tensors = self._pass(given, inputs.mask, np.array(inputs.rows), cotangents)
            results, by_row, flat = ([each.numpy() for each in part] for part in tensors)
        weights = [flat[i : i + 3] for i in range(0, len(flat), 3)]
        gradients = Gradients(by_row[0], by_row[1:], weights) if by_row else None
        return Answer(results[0], results[1:], gradients), self._trace.proof(self._layer)
