"""One recurrent layer with given weights, for the check."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ...check.reference import Answer
from ...protocol import GATES
from .device import Device, to_numpy
from .model import build_layer, run_sequence
from .proof import CudnnTrace

if TYPE_CHECKING:
    from ...check.compare import Inputs
    from ...protocol import Job, Layer, Proof
    from ..interface import Array, Weights


class SeededLayer:
    def __init__(self, job: Job, layer: Layer, weights: Weights) -> None:
        self._device, self._cell = Device(job), layer.type
        self._layer = build_layer(layer, weights[0][0].shape[0])
        set_weights(self._layer, self._cell, weights)
        self._layer.to(self._device.name, self._device.dtype)

    def run(self, inputs: Inputs) -> tuple[Answer, Proof]:
        torch.manual_seed(0)  # the same dropout every time
        self._layer.zero_grad()
        x = self._device.tensor(inputs.x).requires_grad_()
        lengths = None if inputs.lengths is None else torch.from_numpy(inputs.lengths).long()
        with self._device.scope():
            output, state = run_sequence(self._layer, x, lengths)
        states = torch.stack(state if isinstance(state, tuple) else [state], 2).transpose(0, 1)
        product: Any = sum(
            (result[inputs.rows].float() * torch.from_numpy(cotangent).to(result.device)).sum()
            for result, cotangent in [(output, inputs.d_output), (states, inputs.d_states)]
        )
        trace = CudnnTrace(product, 1)
        product.backward()
        dx = to_numpy(x.grad[inputs.rows])
        answer = Answer(
            to_numpy(output), to_numpy(states), dx, weight_gradients(self._layer, self._cell)
        )
        return answer, trace.proof()


def set_weights(layer: Any, cell: str, weights: Weights) -> None:
    for parameters, (kernel, recurrent, bias) in zip(layer.all_weights, weights):
        biases = list(bias) if cell == "gru" else [bias, np.zeros_like(bias)]
        for parameter, value in zip(parameters, [kernel.T, recurrent.T, *biases]):
            parameter.data.copy_(torch.from_numpy(_swap_gates(cell, value)))


def weight_gradients(layer: Any, cell: str) -> Weights:
    result = []
    for parameters in layer.all_weights:
        kernel, recurrent, *biases = (_swap_gates(cell, to_numpy(p.grad)) for p in parameters)
        result.append([kernel.T, recurrent.T, np.stack(biases) if cell == "gru" else biases[0]])
    return result


def _swap_gates(cell: str, value: Array) -> Array:
    """Keras orders a GRU's gates z, r, h and torch r, z, h."""
    gates = np.split(value, GATES[cell])
    return np.concatenate([gates[1], gates[0], gates[2]] if cell == "gru" else gates)
