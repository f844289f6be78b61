"""Watch the recurrent layers and optimizers of Keras 2 and 3. Keras 3 may be running on torch."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import sys
from dataclasses import replace
from typing import Any, Callable

import numpy as np

from ...protocol import CHANGE_VARIABLE
from ...watch import ending, tell
from . import watch_capture
from .watch_calls import describe

_fit_batch_size: list[int | None] = [None]
_hooked: set[Any] = set()
_WITHOUT_CUDNN = os.environ.get(CHANGE_VARIABLE) == "cudnn"


def _graphs() -> Any:
    return importlib.import_module("..tensorflow.watch", __package__)


def hook(keras: Any) -> None:
    """`keras` may also be tf_keras."""
    if keras.backend.backend() not in ("tensorflow", "torch"):
        return
    layers, optimizers = keras.layers, keras.optimizers
    for layer in (layers.LSTM, layers.GRU, layers.SimpleRNN, layers.RNN, layers.Bidirectional):
        _wrap(layer, "call", functools.partial(_call_layer, keras))
    if hasattr(keras, "ops"):
        _wrap(optimizers.Optimizer, "apply", _apply_gradients)
    else:
        for family in (optimizers, getattr(optimizers, "legacy", optimizers)):
            _wrap(family.Optimizer, "apply_gradients", _apply_gradients)
    _wrap(keras.Model, "fit", _fit)
    if tell.CAPTURES:
        watch_capture.hook(keras)
        _wrap(layers.Embedding, "call", watch_capture.embedding)
    kernels = sys.modules.get("keras.src.backend.tensorflow.rnn")
    for name in ("_cudnn_lstm", "_cudnn_gru") if kernels and hasattr(keras, "ops") else ():
        _wrap(kernels, name, _use_cudnn)


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Keras reads signatures, and AutoGraph would rewrite what it takes for the user's code."""
    function = getattr(owner, name)
    if function in _hooked:
        return

    @functools.wraps(function)
    def wrapped(*arguments: Any, **named: Any) -> Any:
        return around(function, *arguments, **named)

    vars(wrapped).update(__signature__=inspect.signature(function), autograph_info__=None)
    _hooked.add(wrapped)
    setattr(owner, name, wrapped)


def _call_layer(keras: Any, function: Any, layer: Any, *arguments: Any, **named: Any) -> Any:
    if tell.outer.in_layer:
        return function(layer, *arguments, **named)
    call, tracing, captured = None, False, None
    with tell.Guard():
        x = arguments[0] if arguments else named.get("sequences", named.get("inputs"))
        x = x[0] if isinstance(x, (list, tuple)) else x  # Keras 2 lists initial states with it
        if _WITHOUT_CUDNN:
            for name in ("forward_layer", "backward_layer"):
                inner = getattr(layer, name, layer)
                inner.use_cudnn = inner._could_use_gpu_kernel = False  # Keras 3, and Keras 2
        call = describe(keras, layer, x, named)
        tracing = bool(call and call.framework == "tensorflow" and _graphs().is_tracing())
        if call and not tracing:
            ending.join()
            tell.write(tell.calling_line((call,)))
            if tell.CAPTURES and watch_capture.is_of_keras(layer):
                captured = watch_capture.Capture(keras, call, layer, x, named)
    tell.outer.in_layer, tell.outer.used_cudnn = True, False
    try:
        result = function(layer, *arguments, **named)
    finally:
        tell.outer.in_layer = False
    with tell.Guard():
        # Keras 2 leaves the choice to Grappler, so there the layer's settings have to do.
        used = tell.outer.used_cudnn if hasattr(keras, "ops") else None
        if call and tracing:
            call = replace(call, batch_size=call.batch_size or _fit_batch_size[0])
            output = result[0] if isinstance(result, (list, tuple)) else result
            _graphs().note_call(call.with_cudnn(used), x, output)
        elif call:
            if call.framework != "tensorflow":
                used = _on_torch().followed(layer, call, x, result, bool(used), bool(captured))
            if captured:
                result = captured.returned(result)
            tell.write(tell.RETURNED[used])
        if call:
            ending.check_at_the_end(layer, lambda it: functools.partial(_finite, it.weights))
    return result


def _on_torch() -> Any:
    return importlib.import_module("..keras_torch.watch_graph", __package__)


def _finite(weights: list[Any]) -> bool:
    return all(np.isfinite(weight.numpy()).all() for weight in weights)


def _use_cudnn(function: Any, *arguments: Any, **named: Any) -> Any:
    result = function(*arguments, **named)
    tell.outer.used_cudnn = True
    return result


def _apply_gradients(function: Any, *arguments: Any, **named: Any) -> Any:
    if tell.outer.in_optimizer:
        return function(*arguments, **named)
    tell.outer.in_optimizer = True
    try:
        result = function(*arguments, **named)
    finally:
        tell.outer.in_optimizer = False
    with tell.Guard():
        tracing = "tensorflow" in sys.modules and _graphs().is_tracing()
        if tell.CAPTURES:  # TensorFlow does not say when a backward pass ends
            tell.write(tell.RETURNED[None])
        (_graphs().note_step if tracing else tell.optimized)(id(arguments[0]))
    return result


def _fit(function: Any, *arguments: Any, **named: Any) -> Any:
    """Keras 2 reads its batches inside the graph, so only `fit` knows how large they are."""
    with tell.Guard():
        given = inspect.signature(function).bind(*arguments, **named).arguments
        x = given.get("x")
        rows = getattr(x[0] if isinstance(x, (list, tuple)) else x, "shape", None)
        _fit_batch_size[0] = min(given.get("batch_size") or 32, int(rows[0])) if rows else None
    try:
        return function(*arguments, **named)
    finally:
        _fit_batch_size[0] = None
