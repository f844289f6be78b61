"""Read a call's shape from TensorFlow's "model config" line, or from cuDNN's own API log."""

import re
from typing import NamedTuple

import msgspec

from repro.outcomes.vocabulary import Framework
from repro.worker.job import Cell, Layer, Model

PRINTED_BY: Framework = "tensorflow"
# In any text in which one of the two functions below can find a shape.
SHAPE_SIGN = rb"\[\s*r\s*n\s*n\s*_\s*m|function cudnnrnn"
_LISTS = re.compile(rb"\[([a-z_,]+)\]:\[?(\d{1,10}(?:,\d{1,10})*)")
_LOGGED_CALL = re.compile(rb"function cudnnrnn(?:forward|backward)\w*\(\) called:\s*((?:\ni! .*)+)")
_MODES: dict[int, Cell] = {0: "rnn", 1: "rnn", 2: "lstm", 3: "gru"}


class Shape(msgspec.Struct, frozen=True):
    cell: Cell
    num_layers: int
    input_size: int
    units: int
    directions: int
    seq_length: int
    batch_size: int


class Found(NamedTuple):
    shape: Shape
    activation: str
    fused: bool = False  # from cuDNN's own log, so that these layers really were one call


def find_shape(text: bytes) -> Found | None:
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
            return Found(shape, "relu" if values["rnn_mode"] == 0 else "tanh")
    return None


def last_logged_shape(text: bytes) -> Found | None:
    """The last whole RNN call in lower-case text of cuDNN 8's or 9's API log."""
    calls = _LOGGED_CALL.findall(text) if b"function cudnnrnn" in text else []
    return next(filter(None, map(_logged_shape, reversed(calls))), None)


def _logged_shape(call: bytes) -> Found | None:
    def number(field: bytes) -> int | None:
        found = re.search(rb" %s: type=\w+; val=(?:\w+ \()?(\d{1,10})\)?;" % field, call)
        return int(found[1]) if found else None

    fields = b"numlayers", b"inputsize", b"hiddensize"
    mode, two_way, sizes = number(b"cellmode"), number(b"bidirectional"), list(map(number, fields))
    # Of the data: its longest length, its batch and its width. The legacy calls list it by step.
    data = re.search(
        rb"rnndatadescriptor_t:.{0,200}?dima: type=int; val=\[(\d+),(\d+),", call, re.S
    )
    legacy = re.search(rb" [xy]desc.{0,300}?dima: type=int; val=\[(\d+),", call, re.S)
    if data:
        length, batch = int(data[1]), int(data[2])
    else:
        length, batch = number(b"seqlength") or 0, int(legacy[1]) if legacy else 0
    known = [size for size in [*sizes, 2 if two_way else 1, length, batch] if size]
    if mode not in _MODES or two_way is None or len(known) < 6:
        return None
    return Found(Shape(_MODES[mode], *known), "relu" if mode == 0 else "tanh", fused=True)


def model_of(found: Found, *, fused: bool = False) -> Model:
    """The smallest model that makes the same cuDNN call. Keras needs a stack as single layers."""
    shape, depth = found.shape, min(found.shape.num_layers, 100)
    layer = Layer(
        shape.cell,
        units=shape.units,
        bidirectional=shape.directions == 2,
        activation=found.activation,
        num_layers=depth if fused else 1,
    )
    return Model(
        layers=(*[layer] * (1 if fused else depth), Layer("dense", 1)),
        features=shape.input_size,
        seq_length=shape.seq_length,
        batch_size=shape.batch_size,
    )
