"""A model as data: enough to build it in either framework."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Count = Annotated[int, Meta(ge=1, le=10**12)]
Depth = Annotated[int, Meta(ge=1, le=100)]
Rate = Annotated[float, Meta(ge=0, lt=1)]
Cell = Literal["lstm", "gru", "rnn"]
Activation = Literal["tanh", "relu"]


class Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A TOML table in which an unknown key is an error."""


class Embedding(Table, frozen=True, tag="embedding"):
    vocabulary: Annotated[int, Meta(ge=2, lt=2**31)]
    size: Count


class Recurrent(Table, frozen=True):
    units: Count
    bidirectional: bool = False
    activation: Activation = "tanh"
    num_layers: Depth = 1  # more than one: a stack fused into one call
    dropout: Rate = 0.0  # between the layers of a fused stack

    def __post_init__(self) -> None:
        if self.dropout and self.num_layers == 1:
            raise ValueError("dropout acts between fused layers, so it needs num_layers above 1")

    @property
    def cell(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1


class Lstm(Recurrent, frozen=True, tag="lstm"):
    pass


class Gru(Recurrent, frozen=True, tag="gru"):
    pass


class Rnn(Recurrent, frozen=True, tag="rnn"):
    pass


class Dropout(Table, frozen=True, tag="dropout"):
    rate: Rate


class Dense(Table, frozen=True, tag="dense"):
    units: Count
    activation: Literal["linear", "relu", "sigmoid", "softmax"] = "linear"


Layer = Embedding | Lstm | Gru | Rnn | Dropout | Dense
CELLS: dict[str, type[Lstm | Gru | Rnn]] = {"lstm": Lstm, "gru": Gru, "rnn": Rnn}
# A linear last layer gives these losses logits instead.
OUTPUT_ACTIVATIONS: dict[str, Literal["sigmoid", "softmax"]] = {
    "binary-crossentropy": "sigmoid",
    "categorical-crossentropy": "softmax",
}


class Model(Table, frozen=True):
    layers: Annotated[tuple[Layer, ...], Meta(min_length=2, max_length=300)]
    seq_length: Count
    features: Count | None = None
    lengths: Annotated[tuple[Count, ...], Meta(max_length=1000)] = ()  # one a step, in a cycle
    loss: Literal["mse", "binary-crossentropy", "categorical-crossentropy"] = "mse"
    optimizer: Literal["adam", "rmsprop"] = "adam"
    learning_rate: Annotated[float, Meta(gt=0)] = 1e-3
    accuracy: bool = False
    batch_size: Count = 32
    steps: Count = 100
    steps_per_epoch: Count | None = None
    validation_steps: Annotated[int, Meta(ge=0)] = 0
    source: str = ""

    def __post_init__(self) -> None:
        last = self.layers[-1]
        if not self.recurrent or not isinstance(last, Dense):
            raise ValueError("layers needs an lstm, gru or rnn layer, and a dense layer last")
        order = [type(layer) for layer in self.layers]
        if Embedding in order[1:]:
            raise ValueError("an embedding can only be the first of the layers")
        if any(issubclass(kind, Recurrent) for kind in order[order.index(Dense) :]):
            raise ValueError("dense layers must follow all recurrent layers")
        if (order[0] is Embedding) == (self.features is not None):
            raise ValueError("give either features or an embedding as the first layer")
        if self.lengths and max(self.lengths) != self.seq_length:
            raise ValueError(f"seq_length must be the longest of lengths, {max(self.lengths)}")
        wanted = OUTPUT_ACTIVATIONS.get(self.loss)
        if wanted and last.activation not in (wanted, "linear"):
            raise ValueError(f"{self.loss} needs the last activation to be {wanted} or linear")
        if self.loss == "categorical-crossentropy" and last.units < 2:
            raise ValueError(f"{self.loss} needs two or more units in the last layer")

    @property
    def recurrent(self) -> list[Recurrent]:
        return [layer for layer in self.layers if isinstance(layer, Recurrent)]

    @property
    def embedding(self) -> Embedding | None:
        return self.layers[0] if isinstance(self.layers[0], Embedding) else None

    @property
    def input_size(self) -> int:
        """The width of what the first recurrent layer reads."""
        return self.embedding.size if self.embedding else self.features or 0

    @property
    def depth(self) -> int:
        return sum(layer.num_layers for layer in self.recurrent)

    @property
    def has_logits(self) -> bool:
        return isinstance(self.layers[-1], Dense) and self.layers[-1].activation == "linear"

    @property
    def units_label(self) -> str:
        units = [str(layer.units) for layer in self.recurrent]
        return units[0] if len(set(units)) == 1 else ".".join(units)
