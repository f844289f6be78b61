"""Follow calls into TensorFlow's graphs, without adding anything to them.

A layer's Python runs only while its graph is traced. What it does then is noted beside the graph,
and told each time that the graph is run.
"""

from __future__ import annotations

import functools
import importlib
import sys
import weakref
from dataclasses import dataclass, replace
from typing import Any, Callable, NamedTuple

import tensorflow as tf

from ...protocol import Call
from ...watch import ending, tell, updates
from ..keras import watch as keras_watch

BATCH, TIME = 0, 1
_REARRANGING = ("Reshape", "Tile", "Transpose", "Slice", "StridedSlice", "Split", "Pad", "While")
# Operations after which an axis may have another size.
_CHANGING = {BATCH: _REARRANGING, TIME: (*_REARRANGING, "Conv", "Depthwise", "MaxPool", "AvgPool")}
_MOST_OPERATIONS = 2000


class Argument(NamedTuple):
    """A size that is known only from an argument of the graph, on the same axis."""

    number: int


@dataclass(frozen=True)
class _Traced:
    call: Call
    sizes: tuple[int | Argument | None, ...]  # by axis

    def given(self, size_of: Any) -> _Traced:
        known = (
            size_of(size.number, axis) if isinstance(size, Argument) else size
            for axis, size in enumerate(self.sizes)
        )
        return replace(self, sizes=tuple(known))

    def as_call(self) -> Call:
        batch, length = (size if isinstance(size, int) else None for size in self.sizes)
        return replace(self.call, batch_size=batch or self.call.batch_size, seq_length=length)


class _Noted:
    def __init__(self) -> None:
        self.calls: list[_Traced] = []
        self.steps: list[tuple[int, updates.Probe]] = []  # the optimizer of each
        self.layers: list[Any] = []  # that it trains
        self.afterwards: list[Callable[[Any], None]] = []  # each gets the graph's arguments
        self.layer_inputs: dict[str, Any] = {}  # by the name of that layer's output


_noted: weakref.WeakKeyDictionary[Any, _Noted] = weakref.WeakKeyDictionary()


def is_tracing() -> bool:
    return not tf.executing_eagerly()


def note_call(call: Call, x: Any, output: Any, layer: Any) -> None:
    noted = _notes()
    noted.layers += [layer] * call.training
    noted.calls.append(_Traced(call, (_size(x, BATCH), _size(x, TIME))))
    noted.layer_inputs[output.name] = x.name


def note_step(optimizer_id: int, probe: updates.Probe) -> None:
    _notes().steps.append((optimizer_id, probe))


def after_graph(function: Callable[[Any], None]) -> None:
    _notes().afterwards.append(function)


def probe_of(weights: list[Any]) -> updates.Probe:
    """One graph of our own, since an eager operation for every weight would be slow."""
    graph: list[Any] = []

    def largest() -> Any:
        values = [tf.cast(tf.convert_to_tensor(each), "float32") for each in weights]
        # The sum keeps a NaN, which a maximum may pass over.
        return tf.stack(
            [tf.reduce_max(v) + 0 * tf.reduce_sum(tf.maximum(v, -1e30)) for v in values]
        )

    def probe() -> Callable[[], list[float]]:
        graph[:] = graph or [tf.function(largest, autograph=False).get_concrete_function()]
        result = graph[0]()
        return lambda: list(result.numpy())

    return probe


def _notes() -> _Noted:
    """Of the function that is being traced. A loop or a branch is part of the one around it."""
    graph = tf.compat.v1.get_default_graph()
    while getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return _noted.setdefault(graph, _Noted())


def _size(tensor: Any, axis: int) -> int | Argument | None:
    """Go back from a tensor of unknown size, to the argument that it has that size from."""
    if _static(tensor, axis) is not None:
        return _static(tensor, axis)
    graph, pending = tensor.graph, [tensor]
    seen: set[str] = set()
    if getattr(graph, "is_control_flow_graph", False):
        return None
    arguments = {each.name: number for number, each in enumerate(graph.inputs)}
    while pending and len(seen) < _MOST_OPERATIONS:
        tensor = pending.pop()
        if tensor.name in arguments:
            return Argument(arguments[tensor.name])
        if tensor.name in _notes().layer_inputs:
            sources = [graph.get_tensor_by_name(_notes().layer_inputs[tensor.name])]
        else:
            sources = [] if tensor.op.type.startswith(_CHANGING[axis]) else tensor.op.inputs
        for source in sources:
            if (
                source.name not in seen
                and (source.shape.rank or 0) > axis
                and _static(source, axis) is None
            ):
                seen.add(source.name)
                pending.append(source)
    return None


def _static(tensor: Any, axis: int) -> int | None:
    size = tensor.shape.as_list()[axis] if tensor.shape.rank else None
    return None if size is None else int(size)


def is_recording_gradients() -> bool:
    modules = (sys.modules.get(f"tensorflow.python.eager.{name}") for name in ("record", "tape"))
    return any(getattr(module, "could_possibly_record", bool)() for module in modules)


def hook_graphs() -> None:
    concrete = importlib.import_module("tensorflow.python.eager.function").ConcreteFunction
    call_flat = concrete._call_flat

    def watched(self: Any, arguments: Any, *rest: Any, **named: Any) -> Any:
        noted, told = _noted.get(self.graph) if tell.outer.aside is None else None, False
        if noted:
            with tell.Guard():
                told = _before(noted, arguments)
        result = call_flat(self, arguments, *rest, **named)
        if noted and told:
            tell.write(tell.RETURNED[None])
            with tell.Guard():
                for step in noted.steps:
                    updates.stepped(*step)
                for layer in noted.layers:
                    updates.trained(id(layer))
                for function in noted.afterwards:
                    function(arguments)
        return result

    concrete._call_flat = watched


def _before(noted: _Noted, arguments: Any) -> bool:
    """Whether the graph is about to run, and not merely to become part of another."""
    if is_tracing():
        around = _notes()
        around.calls += [
            each.given(lambda n, axis: _size(arguments[n], axis)) for each in noted.calls
        ]
        around.steps += noted.steps
        around.layers += noted.layers
        around.afterwards += noted.afterwards if tell.outer.in_keras_loop else ()
        return False
    calls = [each.given(lambda n, axis: _static(arguments[n], axis)) for each in noted.calls]
    if calls:
        ending.join()
        for layer in [] if noted.steps else noted.layers:
            updates.calling(id(layer), functools.partial(probe_of, layer.weights))
        tell.write(tell.calling_line(tuple(each.as_call() for each in calls), compiled=True))
    return True


def hook(tensorflow: Any) -> None:
    hook_graphs()
    if tuple(map(int, tensorflow.__version__.split(".")[:2])) < (2, 6):
        keras_watch.hook(tensorflow.keras)
