"""Bidirectional overwrites use_cudnn of its own backward layer."""

import os

os.environ["KERAS_BACKEND"] = "torch"
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
import random

import keras

L, ops = keras.layers, keras.ops
random.seed(0)


def options(layer):
    own = [keras.saving.serialize_keras_object(getattr(layer, n, None)) for n in ["use_cudnn"]]
    inner = [
        getattr(layer, n) for n in ("forward_layer", "backward_layer", "cell") if hasattr(layer, n)
    ]
    return own + [options(each) for each in [*inner, *getattr(layer, "cells", [])]]


both, forward, backward = (
    L.Bidirectional(L.LSTM(3), backward_layer=L.LSTM(3, use_cudnn=False, go_backwards=True)),
    L.LSTM(3),
    L.LSTM(3, use_cudnn=False, go_backwards=True),
)
got, wanted = (
    map(options, [both.forward_layer, both.backward_layer]),
    map(options, [forward, backward]),
)
for one, other in zip(got, wanted):
    assert one == other, f"{one} is not {other}"
