"""SimpleRNN silently ignores activity_regularizer."""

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
x = np.random.RandomState(0).randn(3, 5, 4).astype("float32")
layer = L.SimpleRNN(3, activity_regularizer="l2")
result = flat(layer(ops.array(x[:, :].copy())))
assert float(sum(layer.losses)) > 0, "it has no effect"
