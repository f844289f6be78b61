"""What running a Keras model aside needs of TensorFlow. What ran as a graph runs as one again."""

from __future__ import annotations

import os
from typing import Any, Callable, NamedTuple

import tensorflow as tf
from tensorflow.python.ops import control_flow_util

from ...job import Array
from ...protocol import RECORD_VARIABLE, Unchecked
from ...watch import record, tell
from . import watch


class Traced(NamedTuple):
    tensor: Any
    shape: list[int | None]  # as the graph knew it


def has_gpu() -> bool:
    return bool(tf.config.experimental.list_logical_devices("GPU"))


def follow(layer: Any, root: Callable[[], record.Root], given: Any, tensors: list[Any]) -> None:
    if not watch.is_tracing():
        record.called(layer, root, lambda: given, tuple(tuple(each.shape) for each in tensors))
        return
    readers = {}
    if RECORD_VARIABLE in os.environ:
        readers = {id(each): _reader(each, layer) for each in tensors}
    known = record.mapped(lambda each: _Later(id(each), each.shape.as_list()), given)

    def ran(arguments: Any) -> None:
        try:
            read = {key: reader(arguments) for key, reader in readers.items() if reader}
        except (tf.errors.NotFoundError, tf.errors.FailedPreconditionError):
            return  # the data had ended, so the graph made no step
        if len(read) < len(readers):
            tell.once(Unchecked(f"calls of {layer.name} inside a tf.function of the program's own"))
            return
        shapes = tuple(tuple(each.shape) for each in read.values())
        record.called(
            layer,
            root,
            lambda: record.mapped(lambda it: Traced(read[it.key], it.shape), known),
            shapes,
        )

    watch.after_graph(ran)


class _Later(NamedTuple):
    key: int
    shape: list[int | None]


def _reader(tensor: Any, model: Any) -> Callable[[Any], Any] | None:
    """Gives a tensor of a graph once that has run, from the graph's arguments."""
    if not hasattr(tensor, "op"):
        return lambda _: tensor
    source = tensor.op.inputs[0] if tensor.op.type == "Identity" else tensor
    numbers = [n for n, each in enumerate(tensor.graph.inputs) if each is source]
    if (
        numbers
        and not getattr(tensor.graph, "is_control_flow_graph", False)
        and not tell.outer.in_keras_loop
    ):
        return lambda arguments: arguments[numbers[0]]
    # A variable of ours would keep the program from saving the function. These are never saved.
    if not (tell.outer.in_keras_loop or watch.is_recording_gradients()):
        return None
    # XLA lets a variable take one shape only, so it is unset after each run of one step.
    is_one_step = tell.outer.in_keras_loop and getattr(model, "steps_per_execution", 1) == 1
    if control_flow_util.GraphOrParentsInXlaContext(tensor.graph) and not is_one_step:
        return None
    with tf.init_scope():
        name = f"repro{id(tensor.graph)}.{id(tensor)}"
        handle = tf.raw_ops.VarHandleOp(dtype=tensor.dtype, shape=None, shared_name=name)
    tf.raw_ops.AssignVariableOp(resource=handle, value=tensor)

    def read(_: Any) -> Any:
        value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tensor.dtype)
        tf.raw_ops.DestroyResourceOp(resource=handle)
        return value

    return read


def is_reachable(tensor: Any) -> bool:
    """Not so one that was made inside a loop or a branch of the graph."""
    return not watch.is_tracing() or tensor.graph is tf.compat.v1.get_default_graph()


def assign(pairs: list[tuple[Any, Array]]) -> None:
    for variable, array in pairs:
        variable.assign(array)


def run(forward: Any, inputs: Any, arrays: list[Array], weights: list[Any], is_first: bool) -> Any:
    def differentiated(*tensors: Any) -> Any:
        with tf.GradientTape() as tape:
            outputs, kept = forward(record.mapped(lambda it: tensors[it["array"]], inputs))
            loss = tf.constant(0.0)
            for output, mask in (pair for pair in outputs if pair[0].dtype.is_floating):
                numbers = tf.cast(tf.range(tf.size(output)), "float32")
                terms = tf.cast(output, "float32") * tf.reshape(
                    tf.cos(numbers % 97), tf.shape(output)
                )
                loss += tf.reduce_sum(terms if mask is None else tf.boolean_mask(terms, mask))
        found = tape.gradient(loss, weights)
        kept = [{key: tf.convert_to_tensor(each) for key, each in own.items()} for own in kept]
        return kept, [each if each is None else tf.convert_to_tensor(each) for each in found]

    tensors = [tf.convert_to_tensor(each) for each in arrays]
    shapes: dict[int, Any] = {}
    record.mapped(lambda it: shapes.update({it["array"]: it["traced as"]}), inputs)
    if all(shape is None for shape in shapes.values()):
        return differentiated(*tensors)
    vars(differentiated)["autograph_info__"] = None  # the model's code may need it; this does not
    specs = [tf.TensorSpec(shapes[n], each.dtype) for n, each in enumerate(tensors)]
    return tf.function(differentiated).get_concrete_function(*specs)(*tensors)
