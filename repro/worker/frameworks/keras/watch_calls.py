"""Describe a call of a Keras layer, from its settings and its input's shape."""

from __future__ import annotations

import importlib
from typing import Any

from ...job import Cell
from ...protocol import TF_KERAS, Call

_CELLS: dict[str, Cell] = {"LSTMCell": "lstm", "GRUCell": "gru", "SimpleRNNCell": "rnn"}


def describe(keras: Any, layer: Any, x: Any, named: dict[str, Any]) -> Call | None:
    """None for what cuDNN has no counterpart of, such as a ConvLSTM or the user's own cell."""
    inner = getattr(layer, "forward_layer", layer)
    cells = getattr(inner.cell, "cells", [inner.cell])
    kinds = [_CELLS[each.__name__] for each in type(cells[0]).__mro__ if each.__name__ in _CELLS]
    shape = x.shape.as_list() if hasattr(x.shape, "as_list") else list(x.shape)
    if not kinds or len(shape) != 3 or str(getattr(x, "device", "")) == "meta":
        return None
    on_torch = keras.backend.backend() == "torch"
    on_gpu, tf32, recording = _torch_state(x) if on_torch else _tensorflow_state()
    batch, length = shape[1::-1] if getattr(inner, "time_major", False) else shape[:2]
    precision = str(getattr(inner, "compute_dtype", None) or inner.dtype or "float32")
    mask = named.get("mask")
    mask = mask[0] if isinstance(mask, (list, tuple)) else mask
    mask = getattr(x, "_keras_mask", None) if mask is None else mask  # Keras may have lost it
    why_not = _why_not_cudnn(keras, inner) if on_gpu else "it ran on the CPU"
    return Call(
        framework="keras-torch" if on_torch else "tensorflow",
        cell=kinds[0],
        num_layers=len(cells),
        input_size=int(shape[2]),
        units=cells[0].units,
        directions=1 if inner is layer else 2,
        seq_length=length,
        batch_size=batch,
        precision="tf32" if on_gpu and tf32 and precision == "float32" else precision,
        mask="none" if mask is None else "masked",
        training=named.get("training") is True or recording,
        device="gpu" if on_gpu else "cpu",
        cudnn=not why_not,
        why_not=why_not,
        activation=_name(cells[0].activation),
        dropout=float(cells[0].dropout) if len(cells) == 1 else 0.0,
        bias=bool(cells[0].use_bias),
        recurrent_dropout=float(cells[0].recurrent_dropout),
        stateful=bool(inner.stateful),
        initial_state=named.get("initial_state") is not None,
        left_out=_left_out(layer, inner, cells[0]),
        go_backwards=bool(inner is layer and layer.go_backwards),
        reset_after=bool(getattr(cells[0], "reset_after", True)),
        sequences=bool(inner.return_sequences),
    )


def is_of_keras(layer: Any) -> bool:
    return type(layer).__module__.startswith(("keras.", "tf_keras.", "tensorflow."))


def _left_out(layer: Any, inner: Any, cell: Any) -> tuple[str, ...]:
    gate = _name(getattr(cell, "recurrent_activation", None))
    merge, other = getattr(layer, "merge_mode", "concat"), getattr(layer, "backward_layer", inner)
    plain = ("units", "activation", "recurrent_activation", "use_bias", "reset_after")
    unlike = type(other) is not type(inner) or any(
        getattr(other, name, None) != getattr(inner, name, None) for name in plain
    )
    settings = {
        "go_backwards=True": inner.go_backwards and inner is not layer,
        "unroll=True": inner.unroll,
        "time_major=True": getattr(inner, "time_major", False),
        "backward_layer=...": unlike,
        "a cell or a layer of the program's own class": not all(
            map(is_of_keras, [layer, inner, cell])
        ),
        TF_KERAS: type(inner).__module__.startswith("tf_keras."),
        f"recurrent_activation={gate}": gate not in ("sigmoid", "NoneType"),
        f"merge_mode={merge}": merge != "concat",
        "the layer's regularizers and constraints": any(
            getattr(cell, f"{weight}_{kind}", None)
            for weight in ("kernel", "recurrent", "bias")
            for kind in ("regularizer", "constraint")
        ),
    }
    return tuple(setting for setting, is_set in settings.items() if is_set)


def _tensorflow_state() -> tuple[bool, bool, bool]:
    """Whether it has a GPU, allows TF32, and is recording gradients."""
    config = importlib.import_module("tensorflow").config.experimental
    graphs = importlib.import_module("..tensorflow.watch", __package__)
    tf32 = getattr(config, "tensor_float_32_execution_enabled", bool)()
    return bool(config.list_logical_devices("GPU")), tf32, graphs.is_recording_gradients()


def _torch_state(x: Any) -> tuple[bool, bool, bool]:
    return x.is_cuda, True, False


def _why_not_cudnn(keras: Any, layer: Any) -> str | None:
    if not isinstance(layer, (keras.layers.LSTM, keras.layers.GRU)):
        return f"Keras runs {type(layer).__name__} without cuDNN"
    cell = layer.cell
    settings = {
        "use_cudnn=False": getattr(layer, "use_cudnn", True) is False,
        f"activation={_name(cell.activation)}": _name(cell.activation) != "tanh",
        f"recurrent_activation={_name(cell.recurrent_activation)}": (
            _name(cell.recurrent_activation) != "sigmoid"
        ),
        "recurrent_dropout": bool(cell.recurrent_dropout),
        "unroll=True": layer.unroll,
        "use_bias=False": not cell.use_bias,
        "reset_after=False": not getattr(cell, "reset_after", True),
    }
    found = [setting for setting, is_set in settings.items() if is_set]
    return f"the layer has {', '.join(found)}" if found else None


def _name(activation: Any) -> str:
    return str(getattr(activation, "__name__", type(activation).__name__))
