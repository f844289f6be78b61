"""Find cuDNN's nodes in an autograd graph."""

from __future__ import annotations

from typing import Any

from ...protocol import Proof


def is_cudnn_node(node: Any) -> bool:
    return bool(node.name().startswith("CudnnRnnBackward"))


class CudnnTrace:
    """Counts cuDNN's nodes behind a tensor, and those that backward then runs."""

    def __init__(self, output: Any, calls: int) -> None:
        self._on_gpu, self._calls = output.is_cuda, calls
        self._forward = self._backward = 0
        pending, seen = [output.grad_fn], set()
        while pending:
            node = pending.pop()
            if node is None or node in seen:
                continue
            seen.add(node)
            pending.extend(child for child, _ in node.next_functions)
            if is_cudnn_node(node):
                self._forward += 1
                node.register_hook(self._count_backward)

    def _count_backward(self, *_: object) -> None:
        self._backward += 1

    def proof(self) -> Proof:
        return Proof("gpu" if self._on_gpu else "cpu", self._calls, self._forward, self._backward)
