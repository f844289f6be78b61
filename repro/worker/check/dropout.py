"""Check the dropout inside a recurrent layer. Its masks are unknown, so there is no reference."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..frameworks.builder import lines
from ..job import Array, Layer
from ..tolerance import BOUNDS, ROUNDING, Rounding
from ..training.trainer import Trainer
from .reference import recurrent
from .subject import Subject

_ROWS, _UNITS = 2048, 16
# With the same masks, a small step along the input's gradient changes the result as that says.
SLOPE = """
def slope_ratio(data, gradient, size):
    step, count = size * gradient / abs(gradient).max(), sum("gradient" in name for name in data)
    ends = [run(dict(data, x=data["x"] + way * step))[:count] for way in (1, -1)]
    moves = [numpy(a) - numpy(b) for a, b in zip(*ends)]
    rise = sum((each * data[f"gradient_{n}"]).sum() for n, each in enumerate(moves))
    return rise / (2 * step * gradient).sum()"""


def stray_limit(count: int) -> float:
    """Hoeffding's bound: a sound dropout strays this far from its share once in 10**8 times."""
    return float((10 * count) ** 0.5)


def check_share(trainer: Trainer, layer: Layer, option: str, name: str) -> None:
    """In a layer of this kind in which each unit passes one value on, so that its masks show."""
    rate, of_state, builder = layer.rates[option], option != "dropout", trainer.builder
    plain = {"bidirectional": False, "projection": None, "stateful": False, "units": _UNITS}
    probe = replace(layer.without_dropout(), **plain, **{option: rate})  # type: ignore[arg-type]
    weights = [[np.zeros(each) for each in own.values()] for own in probe.weight_shapes(_UNITS)]
    new = 0 if layer.type == "rnn" else 2 * _UNITS  # where the gate for the new value begins
    for own in weights:
        own[of_state][:, new : new + _UNITS] = np.eye(_UNITS)
        if layer.type == "gru" and of_state:  # so that it keeps nothing of its state
            own[0][:, :_UNITS] = -30 * np.eye(_UNITS)
    x, state = np.ones((1, 1, _UNITS), "float32"), np.zeros((1, len(weights), _UNITS), "float32")
    states = [state + of_state, state][: len(probe.state_widths)]
    data = {f"state_{n}": each for n, each in enumerate(builder.own_states(states)) if of_state}
    data["x"] = x
    subject = Subject(trainer, builder, builder.layer_test(probe, _UNITS, data))
    subject.start([each.astype("float32") for each in builder.own_weights(probe, weights)])
    subject.run(data, np.zeros(_ROWS, int))
    dropping = weights[1:] or weights  # a fused stack drops between its layers
    for own in dropping:
        own[of_state] /= 1 - rate
    kept = recurrent(probe, weights, x, np.ones((1, 1), bool), states, Rounding()).output.max()
    share, y = 1 - (1 - rate) ** len(dropping), "numpy(results[0])"
    dropped, count = f"(abs({y}) < {kept / 2:.4g})", _ROWS * _UNITS
    seen = (np.abs(subject.result(0)) < kept / 2).mean()
    strays = f"abs({dropped}.sum() - {share * count:g}) <= {stray_limit(count):.4g}"
    subject.require("dropout-share", f"{name} drops {seen:.0%}, not {share:.0%}", strays)
    limit = BOUNDS["output"][trainer.job.precision][1] * kept
    scales = f"abs({y} - ~{dropped} * {kept:.6g}).max() <= {limit:.3g}"
    subject.require("dropout-share", f"{name} scales wrongly", scales)


def check_gradients(
    trainer: Trainer, subject: Subject, layer: Layer, data: dict[str, Array], name: str
) -> None:
    """After a run with dropout on."""
    finite = "all(np.isfinite(numpy(each)).all() for each in results)"
    if not subject.require("dropout-gradient", f"{name} has one that is not finite", finite):
        return
    number, keeps = sum("gradient" in key for key in data), 1 - max(layer.rates.values())
    gradient = subject.result(number)
    keeps **= max(1, layer.num_layers - 1)
    size, largest = 0.05 * keeps, np.abs(gradient).max()
    # With few values, or few that dropout leaves, rounding or a kink is all that a step shows.
    rise = size * (gradient**2).sum() / (largest or 1)
    noise = ROUNDING[trainer.job.precision] * np.linalg.norm(subject.result(0))
    is_many = keeps * len(gradient) * min(layer.units, gradient.shape[2]) >= 8
    if trainer.repeats_dropout and is_many and rise > 100 * noise and layer.activation == "tanh":
        subject.define(lines(SLOPE))
        agrees = f"abs(slope_ratio(data, numpy(results[{number}]), {size:g}) - 1) <= 0.1"
        subject.require("dropout-gradient", f"that of the input of {name} is not its slope", agrees)
