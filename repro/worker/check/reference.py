"""Recurrent layers in float64 NumPy, forward and backward: an answer that no framework made."""

from __future__ import annotations

import math
from typing import Any, Callable, List, NamedTuple, Tuple

import numpy as np

from ..job import Array, Layer, Weights
from ..tolerance import Rounding

# From the gradients of the output and the final states, to those of the input, the initial states
# and the weights.
Backward = Callable[[Array, List[Array]], Tuple[Array, List[Array], Any]]


class Answer(NamedTuple):
    output: Array  # by row, time step and unit; zero at padding
    mask: Array  # of the output, by row and time step
    states: list[Array]  # hidden, then cell: by row, layer and direction, and unit
    backward: Backward


def recurrent(
    layer: Layer, weights: Weights, x: Array, mask: Array, initial: list[Array], rounded: Rounding
) -> Answer:
    ways, x, order = layer.directions, x.astype("float64"), -1 if layer.go_backwards else 1
    x, mask = x[:, ::order], mask[:, ::order]
    passes: list[tuple[list[Array], Backward]] = []
    for first in range(0, len(weights), ways):
        outputs = []
        for index, by in zip(range(first, first + ways), (1, -1)):
            group = [rounded(weight.astype("float64")) for weight in weights[index]]
            states = [rounded(state[:, index].astype("float64")) for state in initial]
            output, final, back = _one_way(layer, group, x[:, ::by], mask[:, ::by], states, rounded)
            outputs.append(output[:, ::by])
            passes.append((final, back))
        x = np.concatenate(outputs, axis=2)

    def backward(gradient: Array, d_states: list[Array]) -> tuple[Array, list[Array], Weights]:
        found = {}
        for first in reversed(range(0, len(weights), ways)):
            parts, gradient = np.split(gradient, ways, axis=2), np.zeros(())
            for index, by, part in zip(range(first, first + ways), (1, -1), parts):
                dx, *found[index] = passes[index][1](part[:, ::by], [d[:, index] for d in d_states])
                gradient = gradient + dx[:, ::by]
        d_initial, d_weights = zip(*(found[index] for index in range(len(weights))))
        return gradient[:, ::order], _by_state(d_initial), list(d_weights)

    return Answer(x, mask, _by_state([final for final, _ in passes]), backward)


def _by_state(by_layer: Any) -> list[Array]:
    return [np.stack(state, axis=1) for state in zip(*by_layer)]


def _one_way(
    layer: Layer,
    weights: list[Array],
    x: Array,
    mask: Array,
    states: list[Array],
    rounded: Rounding,
) -> tuple[Array, list[Array], Backward]:
    """At a step of padding, a row keeps its states."""
    (rows, length, width), kernel = x.shape, weights[0]
    biases = np.atleast_2d(weights[2]) if layer.bias else np.zeros((1, 1))
    projection = weights[-1:] if layer.projection else []
    cell = (_CELLS[layer.type] if layer.reset_after else _GruThatResetsFirst)(
        layer, weights[1], biases[1:].sum(0), rounded
    )
    inputs = rounded(x).swapaxes(0, 1).reshape(-1, width)
    from_input = rounded(inputs @ kernel + biases[0], 3).reshape(length, rows, -1)
    hidden, kept = np.empty((length + 1, rows, len(weights[1]))), mask.T[:, :, None]
    hidden[0], steps = states[0], []
    for t in range(length):
        new, back = cell.step(from_input[t], states)
        steps.append((back, new[0] if projection else None))
        new[0] = new[0] @ projection[0] if projection else new[0]
        new = [rounded(each, 3) for each in new]
        states = new if kept[t].all() else [np.where(kept[t], *pair) for pair in zip(new, states)]
        hidden[t + 1] = states[0]

    def backward(d_output: Array, d_states: list[Array]) -> tuple[Array, list[Array], list[Array]]:
        d_input, d_projection = np.empty_like(from_input), [0 * each for each in projection]
        for t, (back, unprojected) in reversed(list(enumerate(steps))):
            d_new = [each * kept[t] for each in [d_states[0] + d_output[:, t], *d_states[1:]]]
            if unprojected is not None:
                d_projection[0] += unprojected.T @ d_new[0]
                d_new[0] = d_new[0] @ projection[0].T
            d_input[t], d_old = back([rounded(each, 3) for each in d_new])
            d_states = [np.where(kept[t], *pair) for pair in zip(d_old, d_states)]
        d_recurrent, d_hidden = cell.gradients(hidden[:-1], d_input)
        flat = rounded(d_input, 3).reshape(length * rows, -1)
        d_bias = np.stack([flat.sum(0), d_hidden.sum((0, 1))]) if biases[1:].size else flat.sum(0)
        dx = (flat @ kernel.T).reshape(length, rows, width).swapaxes(0, 1)
        # Without cuDNN, a weight's gradient is rounded as each time step is added to it.
        d_weights = [inputs.T @ flat, d_recurrent, *[d_bias] * layer.bias, *d_projection]
        return rounded(dx), d_states, [rounded(each, 1 + length // 2) for each in d_weights]

    return (hidden[1:] * kept).swapaxes(0, 1), states, backward


def _multiplier(matrix: Array) -> Callable[[Array], Array]:
    """For a few rows, BLAS spends most of its time repacking a wide matrix. Not so strips."""
    height, width = matrix.shape
    strip = math.gcd(width, 32) if width % 8 == 0 and width > 256 else width
    strips = np.ascontiguousarray(matrix.reshape(height, -1, strip).swapaxes(0, 1))
    return lambda rows: np.matmul(rows, strips).swapaxes(0, 1).reshape(len(rows), width)


def _summed_product(a: Array, b: Array) -> Any:
    """Over time steps and rows."""
    return a.reshape(-1, a.shape[-1]).T @ b.reshape(-1, b.shape[-1])


def sigmoid(x: Array) -> Any:
    return 0.5 * (1 + np.tanh(0.5 * x))


class _Rnn:
    def __init__(self, layer: Layer, kernel: Array, bias: Array, rounded: Rounding) -> None:
        self.layer, self.kernel, self.bias, self.rounded = layer, kernel, bias, rounded
        self.times, self.times_back = _multiplier(kernel), _multiplier(kernel.T)

    def activated(self, x: Array) -> tuple[Array, Array]:
        """With its slope."""
        if self.layer.activation == "relu":
            return np.maximum(x, 0), self.rounded.relu_slope(x)
        value = self.rounded(np.tanh(x))
        return value, 1 - value * value

    def step(self, from_input: Array, states: list[Array]) -> tuple[list[Array], Any]:
        """The next states, and a function from their gradients to those of both arguments."""
        h, slope = self.activated(from_input + self.times(states[0]))
        return [h], lambda d: (d[0] * slope, [self.times_back(d[0] * slope)])

    def gradients(self, hidden: Array, d_input: Array) -> tuple[Array, Array]:
        """After every step back: that of the recurrent kernel, and of each product with it."""
        return _summed_product(hidden, d_input), d_input


class _Lstm(_Rnn):
    def step(self, from_input: Array, states: list[Array]) -> tuple[list[Array], Any]:
        i, f, g, o = np.split(from_input + self.times(states[0]), 4, axis=1)
        i, f, o, (g, g_slope), before = (
            sigmoid(i),
            sigmoid(f),
            sigmoid(o),
            self.activated(g),
            states[1],
        )
        c = f * before + i * g
        shown, shown_slope = self.activated(c)

        def back(d: list[Array]) -> Any:
            d_c = d[1] + d[0] * o * shown_slope
            d_i, d_f = d_c * g * i * (1 - i), d_c * before * f * (1 - f)
            d_gates = np.hstack([d_i, d_f, d_c * i * g_slope, d[0] * shown * o * (1 - o)])
            return d_gates, [self.times_back(d_gates), d_c * f]

        return [o * shown, c], back


class _Gru(_Rnn):
    def __init__(self, layer: Layer, kernel: Array, bias: Array, rounded: Rounding) -> None:
        super().__init__(layer, kernel, bias, rounded)
        self.resets: list[Array] = []

    def step(self, from_input: Array, states: list[Array]) -> tuple[list[Array], Any]:
        h, (input_z, input_r, input_n) = states[0], np.split(from_input, 3, axis=1)
        hidden_z, hidden_r, hidden_n = np.split(self.times(h) + self.bias, 3, axis=1)
        z, r = sigmoid(input_z + hidden_z), sigmoid(input_r + hidden_r)
        n, n_slope = self.activated(input_n + r * hidden_n)
        self.resets.append(r)

        def back(d: list[Array]) -> Any:
            d_n, d_z = d[0] * (1 - z) * n_slope, d[0] * (h - n) * z * (1 - z)
            d_r = d_n * hidden_n * r * (1 - r)
            return np.hstack([d_z, d_r, d_n]), [
                self.times_back(np.hstack([d_z, d_r, d_n * r])) + d[0] * z
            ]

        return [z * h + (1 - z) * n], back

    def gradients(self, hidden: Array, d_input: Array) -> tuple[Array, Array]:
        d_hidden = d_input.copy()
        d_hidden[..., -self.layer.units :] *= np.stack(self.resets)
        return super().gradients(hidden, d_hidden)


class _GruThatResetsFirst(_Gru):
    def step(self, from_input: Array, states: list[Array]) -> tuple[list[Array], Any]:
        h, both = states[0], 2 * self.layer.units
        of_gates, of_new = np.split(self.kernel, [both], axis=1)
        z, r = np.split(sigmoid(from_input[:, :both] + h @ of_gates), 2, axis=1)
        n, n_slope = self.activated(from_input[:, both:] + (r * h) @ of_new)
        self.resets.append(r)

        def back(d: list[Array]) -> Any:
            d_n, d_z = d[0] * (1 - z) * n_slope, d[0] * (h - n) * z * (1 - z)
            d_reset = d_n @ of_new.T
            d_gates = np.hstack([d_z, d_reset * h * r * (1 - r)])
            return np.hstack([d_gates, d_n]), [d_gates @ of_gates.T + d_reset * r + d[0] * z]

        return [z * h + (1 - z) * n], back

    def gradients(self, hidden: Array, d_input: Array) -> tuple[Array, Array]:
        d_gates, d_n = np.split(d_input, [2 * self.layer.units], axis=2)
        of_new = _summed_product(hidden * np.stack(self.resets), d_n)
        return np.hstack([_summed_product(hidden, d_gates), of_new]), d_input


_CELLS = {"lstm": _Lstm, "gru": _Gru, "rnn": _Rnn}
