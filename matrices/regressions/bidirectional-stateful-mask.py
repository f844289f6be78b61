"""A stateful Bidirectional that returns its states raises as it works out its mask."""

import os

os.environ["KERAS_BACKEND"] = "torch"
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
import random

import keras
import numpy as np

L, ops = keras.layers, keras.ops
random.seed(0)
leaves = lambda v: sum(map(leaves, v), []) if isinstance(v, (list, tuple)) else [v]
keep = np.array([1, 1, 1, 0, 0], bool)
x = np.random.RandomState(0).randn(3, 5, 4).astype("float32")
x[0, ~keep] = 0  # padding
layer = L.Bidirectional(L.LSTM(3, return_state=True, stateful=True))
result = layer(ops.array(x[:, :].copy()), mask=ops.array(x.any((2,))[:, :].copy()))
mask = leaves(layer.compute_mask(ops.array(x), ops.ones(x.shape[:2], "bool")))[0]
said, real = mask if mask is None else tuple(mask.shape), None
assert said == real, f"it declares {said}, and has {real}"
