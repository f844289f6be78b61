"""cuDNN's recurrent equations, as its API reference gives them, in float64.

It shares nothing with the product's own reference, which it is there to meet. Sequences are
(time, batch, width). Each forward function returns its results and its backward function.
"""

from dataclasses import dataclass

import numpy as np

RELU, TANH, LSTM, GRU = range(4)  # cudnnRNNMode_t
GATES = {RELU: 1, TANH: 1, LSTM: 4, GRU: 3}


@dataclass
class Weights:
    """Of one layer in one direction. Gates are stacked in cuDNN's order."""

    w: np.ndarray
    r: np.ndarray
    w_bias: np.ndarray
    r_bias: np.ndarray
    projection: np.ndarray | None


def stack(cell, weights, directions, x, h, c, lengths, dropout_mask, rounded, noisy):
    """All layers. `h` and `c` are (layer and direction, batch, width)."""
    h, c, layers = h.copy(), c.copy(), []
    for first in range(0, len(weights), directions):
        mask = dropout_mask(x.shape) if first else 1
        outputs, backwards = [], []
        for k in range(first, first + directions):
            given = weights[k], x * mask, h[k].copy(), c[k].copy(), lengths
            y, h[k], c[k], backward = _one_way(cell, *given, k > first, rounded, noisy)
            outputs.append(y)
            backwards.append((k, backward))
        layers.append((mask, backwards))
        x = np.concatenate(outputs, axis=2)

    def backward(dy, dh, dc):
        dh, dc, gradients = dh.copy(), dc.copy(), [None] * len(weights)
        for mask, backwards in reversed(layers):
            parts, dy = np.split(dy, directions, axis=2), 0
            for (k, one_way), part in zip(backwards, parts, strict=True):
                dx, dh[k], dc[k], gradients[k] = one_way(part, dh[k], dc[k])
                dy = dy + dx * mask
        return dy, dh, dc, gradients

    return x, h, c, backward


def _one_way(cell, weights, x, h, c, lengths, reverse, rounded, noisy):
    """A row that has ended, or in reverse has not begun, keeps its state and gives zeros."""
    from_x = rounded(x) @ rounded(weights.w).T + weights.w_bias
    r, projection = rounded(weights.r), weights.projection
    y, steps = np.zeros((len(x), *h.shape)), []
    for t in reversed(range(len(x))) if reverse else range(len(x)):
        live = (t < lengths)[:, None]
        from_h = noisy(rounded(h) @ r.T + weights.r_bias)
        out, new_c, cell_back = _cell(cell, from_x[t], from_h, h, c)
        new_h = out if projection is None else out @ projection.T
        steps.append((t, live, h, out, cell_back))
        y[t], h, c = new_h * live, np.where(live, new_h, h), np.where(live, new_c, c)

    def backward(dy, dh, dc):
        d_from_x, dr, dr_bias = np.zeros_like(from_x), 0 * weights.r, 0 * weights.r_bias
        d_projection = None if projection is None else 0 * projection
        for t, live, before, out, cell_back in reversed(steps):
            d_out = (dh + dy[t]) * live
            if projection is not None:
                d_projection += d_out.T @ out
                d_out = d_out @ projection
            d_from_x[t], d_from_h, direct, dc_before = cell_back(d_out, dc * live)
            dr += d_from_h.T @ before
            dr_bias += d_from_h.sum(0)
            dh = np.where(live, d_from_h @ weights.r + direct, dh)
            dc = np.where(live, dc_before, dc)
        dw = np.tensordot(d_from_x, x, ([0, 1], [0, 1]))
        gradients = Weights(dw, dr, d_from_x.sum((0, 1)), dr_bias, d_projection)
        return d_from_x @ weights.w, dh, dc, gradients

    return y, h, c, backward


def _cell(cell, from_x, from_h, h, c):
    """Its backward function gives the gradients of all four arguments."""
    if cell == LSTM:
        i, f, g, o = np.split(from_x + from_h, 4, axis=1)
        i, f, g, o = _sigmoid(i), _sigmoid(f), np.tanh(g), _sigmoid(o)
        new_c = f * c + i * g
        shown = np.tanh(new_c)

        def lstm_back(d, dc):
            dc = dc + d * o * (1 - shown**2)
            di, df, dg = dc * g * i * (1 - i), dc * c * f * (1 - f), dc * i * (1 - g**2)
            gates = np.hstack([di, df, dg, d * shown * o * (1 - o)])
            return gates, gates, 0, dc * f

        return o * shown, new_c, lstm_back

    if cell == GRU:
        (xr, xi, xn), (hr, hi, hn) = np.split(from_x, 3, axis=1), np.split(from_h, 3, axis=1)
        r, i = _sigmoid(xr + hr), _sigmoid(xi + hi)
        n = np.tanh(xn + r * hn)

        def gru_back(d, dc):
            dn = d * (1 - i) * (1 - n**2)
            dr, di = dn * hn * r * (1 - r), d * (h - n) * i * (1 - i)
            return np.hstack([dr, di, dn]), np.hstack([dr, di, dn * r]), d * i, dc

        return (1 - i) * n + i * h, c, gru_back

    out = np.tanh(from_x + from_h) if cell == TANH else np.maximum(from_x + from_h, 0)
    slope = 1 - out**2 if cell == TANH else out > 0
    return out, c, lambda d, dc: (d * slope, d * slope, 0, dc)


def _sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)
