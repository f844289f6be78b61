"""A model and how it is trained, described once.

These are plain dataclasses, so that Python 3.7 can use them with nothing installed. The host
decodes matrices and journals into the same classes. A new field needs a default that keeps
today's behaviour: only fields that differ from their defaults are part of a case's identity.
"""

from __future__ import annotations

import math
import os
import sys
from collections import defaultdict
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import TYPE_CHECKING, Any, List

_FOLDERS = os.path.join(os.path.dirname(__file__), "frameworks")
FRAMEWORKS = tuple(
    name.replace("_", "-")
    for name in sorted(os.listdir(_FOLDERS))
    if os.path.exists(os.path.join(_FOLDERS, name, "traits.py"))
)

if TYPE_CHECKING or sys.version_info >= (3, 8):
    from typing import Literal as Literal
else:  # such a worker never evaluates annotations
    Literal = defaultdict(lambda: str)

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Framework = str
    Array = NDArray[Any]
else:
    Framework, Array = Literal[FRAMEWORKS], Any
Weights = List[List[Array]]  # of a layer, as `Layer.weight_shapes` lays them out
Tier = Literal["gpu", "cpu"]
Cell = Literal["lstm", "gru", "rnn"]
Precision = Literal["float32", "tf32", "float16", "bfloat16"]
Mask = Literal["none", "right", "left", "empty-row"]
Feed = Literal["arrays", "dataset"]
LayerType = Literal["embedding", "lstm", "gru", "rnn", "dropout", "dense"]
Loss = Literal["mse", "binary-crossentropy", "categorical-crossentropy"]
Optimizer = Literal["adam", "rmsprop", "sgd"]

GATES = {"lstm": 4, "gru": 3, "rnn": 1}
INITIAL_STATE = 0.5  # in every unit, where a layer starts from one
# A linear last layer gives these losses logits instead.
OUTPUT_ACTIVATIONS = {"binary-crossentropy": "sigmoid", "categorical-crossentropy": "softmax"}

# The keys of the layers that are not recurrent. A recurrent one has all the others, and these two.
_KEYS = {"embedding": {"vocabulary", "size"}, "dropout": {"rate"}, "dense": {"units", "activation"}}
_COUNTS = "units size projection seq_length features batch_size steps steps_per_epoch"
# The lowest value of a number, and the first that is too high.
_LIMITS = {
    **dict.fromkeys(_COUNTS.split(), (1, 10**12 + 1)),
    **dict.fromkeys(["rate", "dropout", "recurrent_dropout"], (0, 1)),
    "vocabulary": (2, 2**31),
    "num_layers": (1, 101),
    "validation_steps": (0, 10**12 + 1),
}


def changed(value: Any, deep: bool = True) -> Any:
    """As plain values, without the fields that are at their defaults."""
    if isinstance(value, tuple):
        return [changed(each) for each in value]
    if not is_dataclass(value):
        return value
    own = [(each.name, getattr(value, each.name), each.default) for each in fields(value)]
    return {name: changed(now) if deep else now for name, now, default in own if now != default}


def _require(holds: object, message: str) -> None:
    if not holds:
        raise ValueError(message)


def _require_limits(values: dict[str, Any]) -> None:
    for key in values.keys() & _LIMITS.keys():
        low, high = _LIMITS[key]
        if values[key] is not None and not low <= values[key] < high:
            raise ValueError(f"{key} must be {low} or more, and under {high:,}")


@dataclass(frozen=True)
class Layer:
    type: LayerType
    units: int = 0
    activation: str = ""  # tanh in a recurrent layer and linear in a dense one, unless given
    bidirectional: bool = False
    num_layers: int = 1  # more than one: a stack fused into one call
    dropout: float = 0.0  # between the layers of a fused stack, or on a single layer's input
    recurrent_dropout: float = 0.0
    projection: int | None = None  # the width to which an LSTM's output is projected
    initial_state: bool = False  # it starts from a state that is not zero
    stateful: bool = False  # each batch starts from the state in which the last one ended
    bias: bool = True
    go_backwards: bool = False  # it reads the last time step first, and answers in that order
    reset_after: bool = True  # a GRU's reset gate acts after the recurrent kernel, not before
    rate: float = 0.0  # of a dropout layer
    vocabulary: int = 0
    size: int = 0  # of an embedding

    def __post_init__(self) -> None:
        _require_limits({key: getattr(self, key) for key in self.keys_of(self.type)})
        if self.units:
            known = (
                ["tanh", "relu"] if self.is_recurrent else ["linear", "relu", "sigmoid", "softmax"]
            )
            object.__setattr__(self, "activation", self.activation or known[0])
            _require(self.activation in known, f"activation must be one of {', '.join(known)}")
        if self.projection:
            fits = self.type == "lstm" and self.projection < self.units
            _require(fits, "projection needs an lstm with more units than that")
        _require(self.reset_after or self.type == "gru", "reset_after needs a gru")
        for one, other in ("initial_state", "stateful"), ("bidirectional", "go_backwards"):
            both = getattr(self, one) and getattr(self, other)
            _require(not both, f"give {one} or {other}, not both")

    @classmethod
    def keys_of(cls, type: str) -> set[str]:
        return _KEYS.get(type) or cls.__annotations__.keys() - {
            "type",
            "rate",
            "vocabulary",
            "size",
        }

    @property
    def is_recurrent(self) -> bool:
        return self.type in GATES

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def width(self) -> int:
        """Of its output; 0 where that is its input's."""
        return self.size or self.directions * (self.projection or self.units)

    @property
    def state_widths(self) -> list[int]:
        """An LSTM has a hidden and a cell state."""
        hidden = self.projection or self.units
        return [hidden, self.units] if self.type == "lstm" else [hidden]

    @property
    def rates(self) -> dict[str, float]:
        """Of each kind of dropout that it has."""
        names = ("rate", "dropout", "recurrent_dropout")
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    def without_dropout(self) -> Layer:
        return replace(self, rate=0.0, dropout=0.0, recurrent_dropout=0.0)

    def weight_shapes(self, width: int) -> list[dict[str, tuple[int, ...]]]:
        """In Keras's layout, for an input of this width: by fused layer and direction, by name."""
        if self.type == "embedding":
            return [{"embeddings": (self.vocabulary, self.size)}]
        if not self.is_recurrent:
            return [{"kernel": (width, self.units), "bias": (self.units,)}] if self.units else []
        gates, fed_back = GATES[self.type] * self.units, self.state_widths[0]
        rest: dict[str, tuple[int, ...]] = {"recurrent kernel": (fed_back, gates)}
        if self.bias:
            rest["bias"] = (2, gates) if self.type == "gru" and self.reset_after else (gates,)
        if self.projection:
            rest["projection"] = (self.units, fed_back)
        widths = [width] + [self.width] * (self.num_layers - 1)
        return [
            {"kernel": (each, gates), **rest} for each in widths for _ in range(self.directions)
        ]


@dataclass(frozen=True)
class Model:
    layers: tuple[Layer, ...]
    seq_length: int
    features: int | None = None  # None if the first layer is an embedding
    lengths: tuple[int, ...] = ()  # one per step, in a cycle
    loss: Loss = "mse"
    optimizer: Optimizer = "adam"
    learning_rate: float = 1e-3
    accuracy: bool = False
    batch_size: int = 32
    steps: int = 100
    steps_per_epoch: int | None = None
    validation_steps: int = 0
    source: str = ""
    loss_at_every_step: bool = False  # and not only at the last

    def __post_init__(self) -> None:
        _require_limits(vars(self))
        _require(self.recurrent, "layers needs an lstm, gru or rnn layer")
        _require(len(self.layers) <= 300, "layers may have 300 entries at most")
        _require(0 < self.learning_rate < math.inf, "learning_rate must be more than 0")
        last, embeds = self.layers[-1], [layer.type == "embedding" for layer in self.layers]
        _require(last.units, "the last of the layers must be a dense or a recurrent one")
        _require(not any(embeds[1:]), "an embedding can only be the first of the layers")
        one = embeds[0] == (self.features is None)
        _require(one, "give either features or an embedding as the first layer")
        if self.lengths:
            longest, fit = max(self.lengths), min(self.lengths) > 0 and len(self.lengths) <= 1000
            _require(fit, "lengths may have 1,000 entries at most, each 1 or more")
            _require(
                longest == self.seq_length, f"seq_length must be the longest of lengths, {longest}"
            )
        wanted = OUTPUT_ACTIVATIONS.get(self.loss)
        if wanted:
            _require(last.type == "dense", f"{self.loss} needs a dense layer last")
            fits = last.activation in (wanted, "linear")
            _require(fits, f"{self.loss} needs the last activation to be {wanted} or linear")
        if wanted == "softmax":
            _require(last.units > 1, f"{self.loss} needs two or more units in the last layer")

    @property
    def recurrent(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.is_recurrent]

    @property
    def input_size(self) -> int:
        """The features, or the embedding's size."""
        return self.features or self.layers[0].size

    @property
    def depth(self) -> int:
        return sum(layer.num_layers for layer in self.recurrent)

    @property
    def is_stateful(self) -> bool:
        return any(layer.stateful for layer in self.layers)

    @property
    def dropout(self) -> float:
        """Its highest rate."""
        return max([0.0, *(rate for layer in self.layers for rate in layer.rates.values())])

    @property
    def has_relu(self) -> bool:
        return any(layer.activation == "relu" for layer in self.layers)

    @property
    def has_logits(self) -> bool:
        return self.layers[-1].activation == "linear"

    def gives_sequences(self, index: int) -> bool:
        """Whether this layer gives every time step, and not only the last."""
        later = self.layers[index + 1 :]
        return self.loss_at_every_step or any(layer.is_recurrent for layer in later)

    def with_inputs(self) -> list[tuple[Layer, int]]:
        """Each layer with the width of its input."""
        width, result = self.input_size, []
        for layer in self.layers:
            result.append((layer, width))
            width = layer.width or width
        return result


@dataclass(frozen=True)
class Job:
    framework: Framework
    model: Model
    tier: Tier = "gpu"
    type: str = "training"  # tells it from a command, in a journal
    seed: int = 0
    cudnn: bool = True
    precision: Precision = "float32"
    mask: Mask = "none"
    read_loss: bool = True
    memory_limit_gib: float | None = None
    memory_fraction: float | None = None
    memory_growth: bool = False
    check: bool = True
    check_repeats: int = 2
    inference: bool = False
    deterministic: bool = False
    feed: Feed | None = None  # None is the framework's usual way
    autocast: bool | None = None
    batch_first: bool = True  # or else a recurrent layer is given time first
    # With a law, each step draws a model of its own, and `model` only proves the path to the card.
    law: str | None = None
    options: str | None = None  # as `name=value` words: the one model that the law is applied to

    @classmethod
    def from_builtins(cls, job: dict[str, Any]) -> Job:
        model = job["model"]
        layers, lengths = tuple(Layer(**each) for each in model["layers"]), model.get("lengths", ())
        return cls(
            **{**job, "model": Model(**{**model, "layers": layers, "lengths": tuple(lengths)})}
        )

    @property
    def steps(self) -> int:
        return self.model.steps

    @property
    def is_half(self) -> bool:
        return self.precision.endswith("16")

    @property
    def limits_memory(self) -> bool:
        return bool(self.memory_limit_gib or self.memory_fraction)

    def memory_limit(self, card_bytes: int) -> int | None:
        """In bytes. A card that is smaller than the limit is its own limit."""
        if self.memory_fraction:
            return int(self.memory_fraction * card_bytes)
        limit = int((self.memory_limit_gib or 0) * 2**30)
        return limit if 0 < limit < card_bytes else None

    def with_model(self, **changes: Any) -> Job:
        return replace(self, model=replace(self.model, **changes))
