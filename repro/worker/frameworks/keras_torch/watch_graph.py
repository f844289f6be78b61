"""Read a watched Keras layer's autograd graph. Keras may call cuDNN, and discard its result."""

from __future__ import annotations

import weakref
from typing import Any

from ...protocol import Call
from ...watch import tell
from ..torch.device import is_cudnn_node
from ..torch.watch import follow_backward

_NEAR = 12  # nodes from a layer's output to cuDNN's, at the most
_proved: weakref.WeakSet[Any] = weakref.WeakSet()


def followed(
    layer: Any, call: Call, x: Any, result: Any, called_cudnn: bool, is_captured: bool
) -> bool:
    """Whether the result is cuDNN's. With no graph, that takes an earlier one that showed it."""
    outputs = result if isinstance(result, (list, tuple)) else [result]
    if outputs[0].grad_fn is None:
        return called_cudnn and layer in _proved
    nodes, used = {outputs[0].grad_fn}, False
    for _ in range(_NEAR if called_cudnn else 0):
        used = used or any(map(is_cudnn_node, nodes))
        nodes = {child for node in nodes for child, _ in node.next_functions} - {None, x.grad_fn}
    if used:
        _proved.add(layer)
    line = tell.backward_line(call.with_cudnn(used))
    follow_backward(b"" if is_captured else line, x, outputs, id(layer))
    return used
