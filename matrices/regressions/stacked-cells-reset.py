"""A stateful stack of LSTM cells cannot be reset."""

import os

os.environ["KERAS_BACKEND"] = "torch"
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
import random

import keras
import numpy as np

L, ops = keras.layers, keras.ops
random.seed(0)
leaves = lambda v: sum(map(leaves, v), []) if isinstance(v, (list, tuple)) else [v]
flat = lambda v: [ops.convert_to_numpy(ops.cast(each, "float32")).copy() for each in leaves(v)]


def same(got, wanted):
    assert [a.shape for a in flat(got)] == [b.shape for b in flat(wanted)], "the shapes differ"
    off = np.max([abs(a - b).max() / max(1, abs(b).max()) for a, b in zip(flat(got), flat(wanted))])
    assert off < 0.0001, f"off by {off:.2g}"


def seeded(model):
    for n, w in enumerate(model.weights):
        w.assign(np.random.RandomState(n).normal(0, 0.8 / np.prod(w.shape[:-1]) ** 0.5, w.shape))
    return model


x = np.random.RandomState(0).randn(3, 5, 4).astype("float32")


def model_of(layer, length=5):
    h = first = keras.Input((None, 4), batch_size=3)
    h = layer(h)
    return seeded(keras.Model(first, h))


layer = L.RNN([L.LSTMCell(3), L.LSTMCell(2)], stateful=True)
model = model_of(layer)
wanted = flat(model(x))
model(x[::-1].copy(), training=True)
layer.reset_states()
same(model(x), wanted)
