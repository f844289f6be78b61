"""One recurrent layer with given weights, for the check."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ...check.reference import Answer, Gradients
from ...protocol import GATES
from .device import Device, to_numpy
from .model import build_layer, run_recurrent, unpacked
from .proof import CudnnTrace

if TYPE_CHECKING:
    from ...check.inputs import Inputs
    from ...protocol import Job, Layer, Proof
    from ..interface import Array, Weights


class SeededLayer:
    def __init__(self, job: Job, layer: Layer, weights: Weights) -> None:
        self._device, self._cell, self._inference = Device(job), layer.type, job.inference
        self._module = build_layer(layer, weights[0][0].shape[0])
        set_weights(self._module, self._cell, weights)
        self._module.to(self._device.name, self._device.dtype).train(not job.inference)

    def run(self, inputs: Inputs) -> tuple[Answer, Proof]:
        torch.manual_seed(0)  # the same dropout every time
        self._module.zero_grad()
        x, *initial = given = [
            self._device.tensor(each).requires_grad_()
            for each in [inputs.x, *inputs.initial_states]
        ]
        lengths = None if inputs.mask is None else torch.from_numpy(inputs.mask.sum(1)).long()
        with self._device.scope():
            by_layer = [state.transpose(0, 1).contiguous() for state in initial]
            output, states = run_recurrent(self._module, x, lengths, by_layer)
        results = [unpacked(output, x.shape[1]), *(state.transpose(0, 1) for state in states)]
        product: Any = sum(
            (result[inputs.rows].float() * torch.from_numpy(cotangent).to(result.device)).sum()
            for result, cotangent in zip(results, [inputs.d_output, *inputs.d_states])
        )
        trace, gradients = CudnnTrace(product, 1), None
        if not self._inference:
            product.backward()
            dx, *d_initial = (to_numpy(each.grad[inputs.rows]) for each in given)
            gradients = Gradients(dx, d_initial, weight_gradients(self._module, self._cell))
        output, *states = map(to_numpy, results)
        return Answer(output, states, gradients), trace.proof()


def set_weights(module: Any, cell: str, weights: Weights) -> None:
    for parameters, (kernel, recurrent, bias, *projection) in zip(module.all_weights, weights):
        biases = list(bias) if cell == "gru" else [bias, np.zeros_like(bias)]
        values = [_swap_gates(cell, value) for value in [kernel.T, recurrent.T, *biases]]
        for parameter, value in zip(parameters, values + [each.T for each in projection]):
            parameter.data.copy_(torch.from_numpy(value))


def weight_gradients(module: Any, cell: str) -> Weights:
    result = []
    for parameters in module.all_weights:
        kernel, recurrent, *biases = (_swap_gates(cell, to_numpy(p.grad)) for p in parameters[:4])
        bias = np.stack(biases) if cell == "gru" else biases[0]
        result.append([kernel.T, recurrent.T, bias, *(to_numpy(p.grad).T for p in parameters[4:])])
    return result


def _swap_gates(cell: str, value: Array) -> Array:
    """Keras orders a GRU's gates z, r, h and torch r, z, h."""
    gates = np.split(value, GATES[cell])
    return np.concatenate([gates[1], gates[0], gates[2]] if cell == "gru" else gates)
