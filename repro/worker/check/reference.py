"""Recurrent layers in float64 NumPy, forward and backward: an answer that no framework made."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from ..frameworks.interface import Array, Weights
    from ..protocol import Layer

    # From the gradients of the output and the final states, to the input's and the weights'.
    Backward = Callable[[Array, Array], tuple[Array, list[Array]]]


class Answer(NamedTuple):
    """All that a layer gives, forward and backward."""

    output: Array  # by row, time step and unit
    # By row, fused layer and direction, state and unit. An LSTM has two states: hidden and cell.
    states: Array
    input_gradient: Array
    weight_gradients: Weights


def reference(
    layer: Layer, weights: Weights, x: Array, lengths: Array, d_output: Array, d_states: Array
) -> Answer:
    """Outputs past a row's length are zero."""
    ways, x = layer.directions, x.astype("float64")
    states, backwards = [], []
    for first in range(0, len(weights), ways):
        outputs = []
        for way in range(ways):
            group = [weight.astype("float64") for weight in weights[first + way]]
            output, final, backward = _one_way(layer, group, _oriented(x, lengths, way), lengths)
            outputs.append(_oriented(output, lengths, way))
            states.append(final)
            backwards.append(backward)
        x = np.concatenate(outputs, axis=2)
    x[np.arange(x.shape[1]) >= lengths[:, None]] = 0

    gradient = d_output.astype("float64")
    gradients: Weights = [[] for _ in weights]
    for first in reversed(range(0, len(weights), ways)):
        parts = []
        for way, part in enumerate(np.split(gradient, ways, axis=2)):
            index = first + way
            dx, gradients[index] = backwards[index](
                _oriented(part, lengths, way), d_states[:, index]
            )
            parts.append(_oriented(dx, lengths, way))
        gradient = np.sum(parts, axis=0)
    return Answer(x, np.stack(states, axis=1), gradient, gradients)


def _oriented(x: Array, lengths: Array, way: int) -> Array:
    """The backward direction reverses each row within its length, so padding stays last."""
    if way == 0:
        return x
    x = x.copy()
    for row, length in zip(x, lengths):
        row[:length] = row[:length][::-1].copy()
    return x


def _one_way(
    layer: Layer, weights: list[Array], x: Array, lengths: Array
) -> tuple[Array, Array, Backward]:
    kernel, recurrent, bias = weights
    cell, gru = _CELLS[layer.type], layer.type == "gru"
    activation = _relu if layer.activation == "relu" else _tanh
    rows, length, width = x.shape
    units = recurrent.shape[0]
    inputs = x.swapaxes(0, 1).reshape(-1, width)
    from_input = (inputs @ kernel + (bias[0] if gru else bias)).reshape(length, rows, -1)
    hidden = np.zeros((length + 1, rows, units))
    state, steps_back = hidden[0], []
    final = np.zeros((rows, 2, units))
    for t in range(length):
        from_hidden = hidden[t] @ recurrent + (bias[1] if gru else 0)
        hidden[t + 1], state, step_back = cell(from_input[t], from_hidden, state, activation)
        steps_back.append(step_back)
        for row in np.flatnonzero(lengths == t + 1):
            final[row] = hidden[t + 1, row], state[row]

    def backward(d_output: Array, d_final: Array) -> tuple[Array, list[Array]]:
        d_input = np.empty_like(from_input)
        d_hidden = np.empty_like(from_input) if gru else d_input
        d_h = d_state = np.zeros((rows, units))
        transposed = np.ascontiguousarray(recurrent.T)
        for t in reversed(range(length)):
            ends = (lengths == t + 1)[:, None]
            d_h = d_h + d_output[:, t] + ends * d_final[:, 0]
            if layer.type == "lstm":
                d_state = d_state + ends * d_final[:, 1]
            d_input[t], d_hidden[t], d_state = steps_back[t](d_h, d_state)
            d_h = d_hidden[t] @ transposed
        d_in, d_hid = (d.reshape(length * rows, -1) for d in (d_input, d_hidden))
        d_bias = np.stack([d_in.sum(0), d_hid.sum(0)]) if gru else d_in.sum(0)
        dx = (d_in @ kernel.T).reshape(length, rows, width).swapaxes(0, 1)
        return dx, [inputs.T @ d_in, hidden[:-1].reshape(-1, units).T @ d_hid, d_bias]

    return hidden[1:].swapaxes(0, 1), final[:, : layer.states], backward


# A cell maps the two pre-activations and its carried state to the output, the next state, and a
# function from their gradients to those of its three arguments.


def _lstm(from_input: Array, from_hidden: Array, carried: Array, activation: Any) -> Any:
    i, f, g, o = np.split(from_input + from_hidden, 4, axis=1)
    i, f, o = _sigmoid(i), _sigmoid(f), _sigmoid(o)
    g, g_slope = activation(g)
    c = f * carried + i * g
    shown, shown_slope = activation(c)

    def back(d_h: Array, d_c: Array) -> Any:
        d_c = d_c + d_h * o * shown_slope
        gates = [
            d_c * g * i * (1 - i),
            d_c * carried * f * (1 - f),
            d_c * i * g_slope,
            d_h * shown * o * (1 - o),
        ]
        d_gates = np.concatenate(gates, axis=1)
        return d_gates, d_gates, d_c * f

    return o * shown, c, back


def _gru(from_input: Array, from_hidden: Array, carried: Array, activation: Any) -> Any:
    input_z, input_r, input_n = np.split(from_input, 3, axis=1)
    hidden_z, hidden_r, hidden_n = np.split(from_hidden, 3, axis=1)
    z, r = _sigmoid(input_z + hidden_z), _sigmoid(input_r + hidden_r)
    n, n_slope = activation(input_n + r * hidden_n)
    h = z * carried + (1 - z) * n

    def back(d_h: Array, d_carried: Array) -> Any:
        d_h = d_h + d_carried
        d_n = d_h * (1 - z) * n_slope
        d_z, d_r = d_h * (carried - n) * z * (1 - z), d_n * hidden_n * r * (1 - r)
        return np.hstack([d_z, d_r, d_n]), np.hstack([d_z, d_r, d_n * r]), d_h * z

    return h, h, back


def _rnn(from_input: Array, from_hidden: Array, carried: Array, activation: Any) -> Any:
    h, slope = activation(from_input + from_hidden)
    return h, carried, lambda d_h, d_carried: (d_h * slope, d_h * slope, d_carried)


_CELLS = {"lstm": _lstm, "gru": _gru, "rnn": _rnn}


def _sigmoid(x: Array) -> Any:
    return 0.5 * (1 + np.tanh(0.5 * x))


def _tanh(x: Array) -> tuple[Array, Array]:
    value = np.tanh(x)
    return value, 1 - value * value


def _relu(x: Array) -> tuple[Array, Array]:
    return np.maximum(x, 0), x > 0
