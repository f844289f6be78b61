"""Under `--capture`: copy a layer's tensors to the host, which also waits for the card."""

from __future__ import annotations

import functools
import importlib
import json
import threading
from typing import Any

import numpy as np

from ...job import Array
from ...protocol import Call, Unchecked
from ...watch import capture, tell
from .watch_calls import is_of_keras


def hook(keras: Any) -> None:
    if keras.backend.backend() == "tensorflow":  # a graph would hide its values
        importlib.import_module("tensorflow").config.run_functions_eagerly(True)
        tell.once(Unchecked("TensorFlow's graphs, since --capture runs them eagerly"))


def counting(function: Any, *arguments: Any, **named: Any) -> Any:
    """Around a tf.function."""
    tell.outer.functions += 1
    try:
        return function(*arguments, **named)
    finally:
        tell.outer.functions -= 1


def embedding(function: Any, layer: Any, inputs: Any, *rest: Any, **named: Any) -> Any:
    with tell.Guard():
        if hasattr(inputs, "numpy") and str(inputs.device) != "meta":
            capture.require_indices(on_host(inputs).astype(int), layer.input_dim)
    return function(layer, inputs, *rest, **named)


def on_host(tensor: Any) -> Array:
    tensor = tensor.value if hasattr(tensor, "regularizer") else tensor  # a variable of Keras 3
    if hasattr(tensor, "detach"):
        return importlib.import_module("..torch.watch_capture", __package__).on_host(tensor)  # type: ignore[no-any-return]
    array = np.array(tensor.numpy() if hasattr(tensor, "numpy") else tensor)
    return array.astype("float32") if array.dtype.name == "bfloat16" else array


def _listed(value: Any) -> list[Any]:
    values = value if isinstance(value, (list, tuple)) else [value]
    return [each for each in values if each is not None]


def can_capture(layer: Any) -> bool:
    """A script that stands alone cannot make a layer of the program's own class."""
    inner = getattr(layer, "forward_layer", layer)
    return all(map(is_of_keras, (layer, inner, inner.cell)))


def arrays_of(layer: Any, x: Any, named: dict[str, Any], copied: Any = on_host) -> dict[str, Array]:
    inner = [
        getattr(layer, name) for name in ("forward_layer", "backward_layer") if hasattr(layer, name)
    ]
    carried = [s for each in inner or [layer] if each.stateful for s in _listed(each.states)]
    states = _listed(named.get("initial_state")) or carried
    tensors = {"x": x, **dict(zip(["mask"], _listed(named.get("mask"))))}
    tensors.update({f"state_{n}": each for n, each in enumerate(states)})
    tensors.update({f"weight_{n}": each for n, each in enumerate(layer.weights)})
    return {name: copied(each) for name, each in tensors.items()}


def applying(gradients: Any, weights: Any) -> None:
    """Keras shows a weight's gradient only to the optimizer."""
    for gradient, weight in zip(gradients, weights):
        if id(weight) in _awaited and hasattr(gradient, "numpy"):
            recording, name = _awaited[id(weight)]
            recording.left(name, on_host(gradient), is_own=False)
    _awaited.clear()


_awaited: dict[int, tuple[capture.Recording, str]] = {}  # by the id of the weight


class Capture:
    def __init__(self, keras: Any, call: Call, layer: Any, x: Any, named: dict[str, Any]) -> None:
        config = json.loads(json.dumps(keras.layers.serialize(layer), default=list))
        self._recording = capture.Recording(call, {"layer": config}, arrays_of(layer, x, named))
        self._call, self._thread, self._weights = call, threading.get_ident(), layer.weights

    def returned(self, result: Any) -> Any:
        """The same values, which now tell of their gradients."""
        outputs = _listed(result)
        self._recording.left("output", on_host(outputs[0]))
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
                self._recording.backward({f"gradient_{number}": on_host(gradient)})
                for n, weight in enumerate(self._weights):
                    _awaited[id(weight)] = self._recording, f"weight_{n}"
        return gradient
