"""Through cuDNN, Bidirectional silently ignores go_backwards of its layers."""

import os

os.environ["KERAS_BACKEND"] = "torch"
import random

import keras
import numpy as np
import torch

L, ops = keras.layers, keras.ops
random.seed(0)
torch.backends.cudnn.allow_tf32 = False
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
    h = first = keras.Input((None, 4))
    h = layer(h)
    return seeded(keras.Model(first, h))


results = lambda model: flat([model(x)])
wanted = results(
    model_of(
        L.Bidirectional(
            L.LSTM(3, use_cudnn=False, go_backwards=True), backward_layer=L.LSTM(3, use_cudnn=False)
        )
    )
)
same(
    results(model_of(L.Bidirectional(L.LSTM(3, go_backwards=True), backward_layer=L.LSTM(3)))),
    wanted,
)
