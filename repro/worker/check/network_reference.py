"""A whole network, its loss and its optimizer in float64 NumPy, with dropout off."""

from __future__ import annotations

from typing import Callable, Iterator, NamedTuple, Tuple

import numpy as np

from ..job import INITIAL_STATE, Array, Job, Layer, Model, Weights
from ..tolerance import Rounding
from ..training.data import mask_of
from .reference import recurrent, sigmoid

# From the gradient of a layer's output, to those of its input and its weights.
_Backward = Callable[[Array], Tuple[Array, Weights]]


class Output(NamedTuple):
    values: Array
    mask: Array  # by row, and by time step if it has those
    backward: _Backward


def outputs_of(
    job: Job, weights: list[Weights], x: Array, carried: dict[int, list[Array]], rounded: Rounding
) -> list[Output]:
    """Each layer's. `carried` holds the states of stateful layers, and is updated."""
    outputs = [Output(x, mask_of(job, x), lambda gradient: (gradient, []))]
    for index, (layer, own) in enumerate(zip(job.model.layers, weights)):
        if layer.is_recurrent:
            outputs.append(_recurrent(job.model, index, own, outputs[-1], carried, rounded))
        elif layer.type == "dropout":
            outputs.append(outputs[-1]._replace(backward=outputs[0].backward))
        else:
            kind = _dense if layer.type == "dense" else _embedding
            outputs.append(kind(layer, own[0], outputs[-1], rounded))
    return outputs[1:]


def _recurrent(
    model: Model,
    index: int,
    weights: Weights,
    given: Output,
    carried: dict[int, list[Array]],
    rounded: Rounding,
) -> Output:
    layer, rows = model.layers[index], len(given.values)
    start, ways = INITIAL_STATE * layer.initial_state, layer.directions
    initial = [np.full((rows, len(weights), width), start) for width in layer.state_widths]
    answer = recurrent(layer, weights, *given[:2], carried.get(index, initial), rounded)
    if layer.stateful:
        carried[index] = answer.states

    def backward(gradient: Array) -> tuple[Array, Weights]:
        d_states = [0 * each for each in initial]
        if gradient.ndim == 2:
            d_states[0][:, -ways:] = gradient.reshape(rows, ways, -1)
            gradient = 0 * answer.output
        return answer.backward(gradient, d_states)[::2]

    if model.gives_sequences(index):
        return Output(answer.output, answer.mask, backward)
    # Frameworks differ on an empty row.
    last = answer.states[0][:, -ways:].reshape(rows, -1)
    return Output(last, np.asarray(answer.mask.any(1)), backward)


def _embedding(layer: Layer, weights: list[Array], given: Output, rounded: Rounding) -> Output:
    def backward(gradient: Array) -> tuple[Array, Weights]:
        summed = np.zeros(weights[0].shape)
        np.add.at(summed, given.values, gradient)
        return gradient, [[rounded(summed, max(1, given.values.size // len(summed)))]]

    return Output(rounded(weights[0][given.values]), given.mask, backward)


def _dense(layer: Layer, weights: list[Array], given: Output, rounded: Rounding) -> Output:
    x, kernel = rounded(given.values), rounded(weights[0].astype(float))
    y = z = rounded(rounded(x @ kernel) + rounded(weights[1]))
    if layer.activation == "softmax":
        y = np.exp(z - z.max(-1, keepdims=True))
        y = rounded(y / y.sum(-1, keepdims=True))
    elif layer.activation != "linear":
        y = rounded(sigmoid(z)) if layer.activation == "sigmoid" else np.maximum(z, 0)

    def backward(d: Array) -> tuple[Array, Weights]:
        d = rounded(d)
        if layer.activation == "softmax":
            d = y * (d - (d * y).sum(-1, keepdims=True))
        elif layer.activation != "linear":
            d = d * (y * (1 - y) if layer.activation == "sigmoid" else rounded.relu_slope(z))
        flat = rounded(d).reshape(-1, layer.units)
        of_weights = [x.reshape(len(flat), -1).T @ flat, flat.sum(0)]
        return rounded(d @ kernel.T), [[rounded(each) for each in of_weights]]

    return Output(y, given.mask, backward)


def losses(model: Model, answer: Array, y: Array) -> tuple[Array, Array]:
    """That of each row or time step, and its gradient."""
    width = answer.shape[-1]
    if model.loss == "mse":
        return ((answer - y) ** 2).mean(-1), 2 * (answer - y) / width
    if model.loss == "binary-crossentropy":
        p = np.clip(sigmoid(answer) if model.has_logits else answer, 1e-7, 1 - 1e-7)
        slope = (p - y) / (1 if model.has_logits else p * (1 - p))
        return -np.log(np.where(y, p, 1 - p)).mean(-1), slope / width
    p = np.exp(answer) / np.exp(answer).sum(-1, keepdims=True) if model.has_logits else answer
    return -np.log((p * y).sum(-1)), p - y if model.has_logits else -y / p


def updates(model: Model, gradients: Array) -> Iterator[Array]:
    """What the optimizer adds to a weight at each step. Its epsilon is too small to matter here."""
    mean = square = np.zeros(())
    for step, gradient in enumerate(gradients.astype(float), 1):
        if model.optimizer == "adam":
            mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            gradient = mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.999**step))
        elif model.optimizer == "rmsprop":
            square = 0.9 * square + 0.1 * gradient**2
            gradient = gradient / np.sqrt(square)
        yield -model.learning_rate * gradient
