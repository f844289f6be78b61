"""Under `--capture`: copy a layer's tensors to the host, which also waits for the card."""

from __future__ import annotations

import functools
import importlib
import json
import threading
from dataclasses import asdict
from typing import Any

import numpy as np

from ...job import Array
from ...protocol import Call
from ...watch import capture, tell


def hook(keras: Any) -> None:
    if keras.backend.backend() == "tensorflow":  # a graph would hide its values
        config = importlib.import_module("tensorflow").config
        config.run_functions_eagerly(True)


def embedding(function: Any, layer: Any, inputs: Any, *rest: Any, **named: Any) -> Any:
    with tell.Guard():
        if hasattr(inputs, "numpy") and str(inputs.device) != "meta":
            capture.require_indices(_on_host(inputs).astype(int), layer.input_dim)
    return function(layer, inputs, *rest, **named)


def _on_host(tensor: Any) -> Array:
    tensor = tensor.value if hasattr(tensor, "regularizer") else tensor  # a variable of Keras 3
    if hasattr(tensor, "detach"):
        return importlib.import_module("..torch.watch_capture", __package__).on_host(tensor)  # type: ignore[no-any-return]
    array = np.array(tensor)
    return array.astype("float32") if array.dtype.name == "bfloat16" else array


def _listed(value: Any) -> list[Any]:
    values = value if isinstance(value, (list, tuple)) else [value]
    return [each for each in values if each is not None]


def is_of_keras(layer: Any) -> bool:
    """A script that stands alone cannot make a layer of the program's own class."""
    inner = getattr(layer, "forward_layer", layer)
    modules = [type(each).__module__ for each in (layer, inner, inner.cell)]
    return all(name.startswith(("keras.", "tf_keras.", "tensorflow.")) for name in modules)


class Capture:
    def __init__(self, keras: Any, call: Call, layer: Any, x: Any, named: dict[str, Any]) -> None:
        arrays = {"x": _on_host(x)}
        for mask in _listed(named.get("mask"))[:1]:
            arrays["mask"] = _on_host(mask)
        inner = [getattr(layer, name) for name in vars(layer) if name.endswith("ward_layer")]
        carried = [s for each in inner or [layer] if each.stateful for s in _listed(each.states)]
        for number, state in enumerate(_listed(named.get("initial_state")) or carried):
            arrays[f"state_{number}"] = _on_host(state)
        arrays.update({f"weight_{n}": _on_host(each) for n, each in enumerate(layer.weights)})
        config = json.loads(json.dumps(keras.layers.serialize(layer), default=list))
        self._recording = capture.Recording({**asdict(call), "layer": config}, arrays)
        self._call, self._thread = call, threading.get_ident()

    def returned(self, result: Any) -> Any:
        """The same values, which now tell of their gradients."""
        outputs = _listed(result)
        self._recording.returned(_on_host(outputs[0]))
        followed = [self._followed(number, each) for number, each in enumerate(outputs)]
        return type(result)(followed) if isinstance(result, (list, tuple)) else followed[0]

    def _followed(self, number: int, output: Any) -> Any:
        arrived = functools.partial(self._arrived, number)
        if self._call.framework != "tensorflow":
            if output.requires_grad:
                output.register_hook(arrived)
            return output
        tf = importlib.import_module("tensorflow")
        return tf.custom_gradient(lambda value: (tf.identity(value), arrived))(output)

    def _arrived(self, number: int, gradient: Any) -> Any:
        with tell.Guard():
            if gradient is not None and not hasattr(gradient, "dense_shape"):
                tell.write(tell.backward_line(self._call), self._thread)
                is_scaled = self._call.precision == "float16"
                self._recording.backward({f"gradient_{number}": _on_host(gradient)}, is_scaled)
        return gradient
