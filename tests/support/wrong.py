"""Plant wrong values under the LSTM of any framework, in this process.

`fault(call, rows, length)` gives the factors for the layer's results and for the gradients that
enter it: each a number, or one for each row. Calls count from 1.
"""

import itertools

import numpy as np


def plant(patch, framework, fault):
    calls = itertools.count(1)

    def factors(rows, length):
        given = fault(next(calls), np.arange(rows), length)
        return [np.array(np.broadcast_to(each, rows), "float32") for each in given]

    (_in_torch if framework == "torch" else _in_keras)(patch, factors)


def _in_torch(patch, factors):
    import torch

    forward = torch.nn.LSTM.forward

    def faulty(self, x, *state):
        y, states = forward(self, x, *state)
        ahead, back = (torch.as_tensor(each).to(y.device) for each in factors(*x.shape[:2]))

        def changed(each, by_row):
            kept = each.detach().float()
            return (kept * ahead[by_row] + (each - kept) * back[by_row]).to(each.dtype)

        return changed(y, np.s_[:, None, None]), tuple(changed(h, np.s_[:, None]) for h in states)

    patch(torch.nn.LSTM, "forward", faulty)


def _in_keras(patch, factors):
    import keras

    ops, loop = keras.ops, keras.layers.LSTM.inner_loop

    def faulty(self, sequences, *given, **named):
        last, outputs, states = loop(self, sequences, *given, **named)
        if keras.backend.backend() == "torch":
            ahead, back = map(ops.convert_to_tensor, factors(*sequences.shape[:2]))
        else:
            import tensorflow as tf

            ahead, back = tf.numpy_function(factors, ops.shape(sequences)[:2], ["float32"] * 2)

        def changed(each):
            shape, whole = [-1] + [1] * (len(each.shape) - 1), ops.cast(each, "float32")
            kept = ops.stop_gradient(whole)
            mixed = kept * ops.reshape(ahead, shape) + (whole - kept) * ops.reshape(back, shape)
            return ops.cast(mixed, keras.backend.standardize_dtype(each.dtype))

        return changed(last), changed(outputs), list(map(changed, states))

    patch(keras.layers.LSTM, "inner_loop", faulty)
