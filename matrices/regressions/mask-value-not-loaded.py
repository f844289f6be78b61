"""A model whose mask_value is a tensor cannot be used once it is loaded."""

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


keep = np.array([1, 1, 1, 0, 0], bool)
x = np.random.RandomState(0).randn(3, 5, 4).astype("float32")
x[0, ~keep] = -1.0  # padding


def options(layer):
    own = [keras.saving.serialize_keras_object(getattr(layer, n, None)) for n in ["mask_value"]]
    inner = [
        getattr(layer, n) for n in ("forward_layer", "backward_layer", "cell") if hasattr(layer, n)
    ]
    return own + [options(each) for each in [*inner, *getattr(layer, "cells", [])]]


def model_of(layer, length=5):
    h = first = keras.Input((None, 4))
    h = L.Masking(keras.ops.array(-1.0))(h)
    h = layer(h)
    return seeded(keras.Model(first, h))


model = model_of(L.LSTM(3))
other = keras.Model.from_config(model.get_config())
other.set_weights(model.get_weights())
for a, b in zip(map(options, other.layers), map(options, model.layers)):
    assert a == b, f"{a} is not {b}"
same(other(x), model(x))
before = flat(model.get_weights())
other.set_weights([w + 1 for w in other.get_weights()])
same(model.get_weights(), before)
