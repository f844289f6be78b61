"""Bidirectional silently ignores its argument weights."""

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


x = np.random.RandomState(0).randn(3, 5, 4).astype("float32")
layer = L.Bidirectional(L.LSTM(3))
result = flat(layer(ops.array(x[:, :].copy())))
same(L.Bidirectional(L.LSTM(3), weights=layer.get_weights())(ops.array(x[:, :].copy())), result)
