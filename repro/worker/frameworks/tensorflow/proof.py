"""Find cuDNN's operations in a TensorFlow step that has run.

They have GPU kernels only, so a step that holds them and finishes has used cuDNN. Keras 3 puts
them in the traced graph only if it means to use them. Keras 2 always traces both variants and
lets Grappler choose, so there only the graph that was executed counts.
"""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterable, Iterator

import tensorflow as tf
from tensorflow.python.eager import context

from ...job import Job
from ...protocol import Proof
from ..keras.train import KERAS_3


class CudnnTrace:
    def __init__(self, job: Job, calls: int) -> None:
        self._calls = calls
        # Keras 2 keeps both variants for a mask, and takes the plain one unless it is right-padded.
        self._bypassed = not KERAS_3 and job.mask in ("empty-row", "left")
        self._operations: list[str] | None = None

    def watching(self, step: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap a step so that tracing it shows its graph."""

        def watched(*arguments: Any) -> Any:
            result = step(*arguments)
            graph = tf.compat.v1.get_default_graph()
            self._operations = list(operations(graph.as_graph_def()))
            return result

        return tf.autograph.experimental.do_not_convert(watched) if KERAS_3 else step

    @contextlib.contextmanager
    def first_call(self) -> Iterator[None]:
        if KERAS_3 or self._operations is not None:
            yield
            return
        context.enable_run_metadata()
        try:
            yield
            self._operations = executed_operations(context.export_run_metadata())
        finally:
            context.disable_run_metadata()

    def proof(self, layer: Any) -> Proof:
        found = [] if self._bypassed else self._operations or []
        cudnn = [name for name in found if name.startswith("CudnnRNN") and "Params" not in name]
        backward = sum("Backprop" in name for name in cudnn)
        weight = layer.trainable_weights[-1]
        device = (weight.value if KERAS_3 else weight).device
        return Proof(
            "gpu" if "GPU" in device else "cpu", self._calls, len(cudnn) - backward, backward
        )


def executed_operations(metadata: Any) -> list[str]:
    graphs = [graph for call in metadata.function_graphs for graph in call.partition_graphs]
    return [name for graph in graphs for name in operations(graph)]


def operations(graph: Any) -> Iterator[str]:
    """The operations that a GraphDef reaches. Its library may also hold unused functions."""
    library = {function.signature.name: function for function in graph.library.function}

    def walk(nodes: Iterable[Any]) -> Iterator[str]:
        for node in nodes:
            yield node.op
            names = [node.op]
            for value in node.attr.values():
                names += [value.func.name, *(function.name for function in value.list.func)]
            for name in names:
                if name in library:
                    yield from walk(library[name].node_def)

    return walk(graph.node)
