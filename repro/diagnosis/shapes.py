"""Read the shape from TensorFlow's "model config" line."""

import re

import msgspec

from repro.cases.model import CELLS, Activation, Cell, Dense, Model
from repro.vocabulary import Framework

PRINTED_BY: Framework = "tensorflow"
_LISTS = re.compile(rb"\[([a-z_,]+)\]:\[?(\d{1,10}(?:,\d{1,10})*)")
_MODES: dict[int, Cell] = {0: "rnn", 1: "rnn", 2: "lstm", 3: "gru"}


class Shape(msgspec.Struct, frozen=True):
    cell: Cell
    num_layers: int
    input_size: int
    units: int
    directions: int
    seq_length: int
    batch_size: int


def find_shape(text: bytes) -> tuple[Shape, Activation] | None:
    """The first whole config in lower-case text, and its activation."""
    for mention in re.finditer(rb"\[\s*r\s*n\s*n\s*_\s*m", text):
        # Without white space, so that it does not matter where the line was wrapped.
        line = b"".join(text[mention.start() : mention.start() + 1000].split())
        lists = list(_LISTS.finditer(line))[:2]
        if len(lists) < 2 or not line.startswith(b"]", lists[1].end()):
            continue
        # Releases differ in the names, so values are paired with them, not read by position.
        values = {
            name.decode().removeprefix("max_"): int(value)
            for match in lists
            for name, value in zip(match[1].split(b","), match[2].split(b","), strict=False)
        }
        names = ["num_layers", "input_size", "num_units", "dir_count", "seq_length", "batch_size"]
        if values.get("rnn_mode") in _MODES and all(values.get(name) for name in names):
            shape = Shape(_MODES[values["rnn_mode"]], *(values[name] for name in names))
            return shape, "relu" if values["rnn_mode"] == 0 else "tanh"
    return None


def model_of(shape: Shape, activation: Activation) -> Model:
    """The smallest model that makes the same cuDNN call. Keras needs a stack as single layers."""
    layer = CELLS[shape.cell](
        units=shape.units, bidirectional=shape.directions == 2, activation=activation
    )
    return Model(
        layers=(*[layer] * min(shape.num_layers, 100), Dense(units=1)),
        features=shape.input_size,
        seq_length=shape.seq_length,
        batch_size=shape.batch_size,
    )
