"""Bidirectional declares the width of its forward layer twice, whatever its backward layer has."""

import os

os.environ["KERAS_BACKEND"] = "torch"
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
import random

import keras
import numpy as np

L, ops = keras.layers, keras.ops
random.seed(0)
leaves = lambda v: sum(map(leaves, v), []) if isinstance(v, (list, tuple)) else [v]


def seeded(model):
    for n, w in enumerate(model.weights):
        w.assign(np.random.RandomState(n).normal(0, 0.8 / np.prod(w.shape[:-1]) ** 0.5, w.shape))
    return model


x = np.random.RandomState(0).randn(3, 5, 4).astype("float32")


def model_of(layer, length=5):
    h = first = keras.Input((None, 4))
    h = layer(h)
    return seeded(keras.Model(first, h))


model = model_of(L.Bidirectional(L.LSTM(3), backward_layer=L.LSTM(5, go_backwards=True)))
said, real = model.outputs, leaves(model(x))
fits = lambda a, b: (
    len(a.shape) == len(b.shape) and all(m in (n, None) for m, n in zip(a.shape, b.shape))
)
assert len(said) == len(real) and all(map(fits, said, real)), (
    f"{said} for {[tuple(b.shape) for b in real]}"
)
for a, b in zip(said, real):
    assert a.dtype == keras.backend.standardize_dtype(b.dtype), f"{a.dtype} for {b.dtype}"
