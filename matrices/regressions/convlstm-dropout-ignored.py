"""ConvLSTM silently ignores dropout."""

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
differ = lambda one, other: any(
    a.shape != b.shape or abs(a - b).max() > 1e-4 for a, b in zip(flat(one), flat(other))
)


def same(got, wanted):
    assert [a.shape for a in flat(got)] == [b.shape for b in flat(wanted)], "the shapes differ"
    off = np.max([abs(a - b).max() / max(1, abs(b).max()) for a, b in zip(flat(got), flat(wanted))])
    assert off < 0.0001, f"off by {off:.2g}"


def seeded(model):
    for n, w in enumerate(model.weights):
        w.assign(np.random.RandomState(n).normal(0, 0.8 / np.prod(w.shape[:-1]) ** 0.5, w.shape))
    return model


x = np.random.RandomState(0).randn(3, 5, 5, 2).astype("float32")
built = lambda layer: layer.build(x.shape) or seeded(layer)
layer = L.ConvLSTM1D(3, 2, dropout=0.5)
result = flat(layer(ops.array(x[:, :].copy())))
other = built(L.ConvLSTM1D(3, 2))
other.set_weights(layer.get_weights())
same(result, other(ops.array(x[:, :].copy())))
first, second = (flat(layer(ops.array(x[:, :].copy()), training=True)) for _ in range(2))
assert differ(first, result) and differ(first, second), (
    "training drops nothing, or the same each time"
)
