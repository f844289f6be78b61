"""Change a model's shape."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict, replace

from repro.cases.model import CELLS, OUTPUT_ACTIVATIONS, Dropout, Layer, Model, Recurrent
from repro.errors import InputError


def with_recurrent(model: Model, cell: str | None = None, **fields: Any) -> Model:
    """Change every recurrent layer alike."""
    layers = [
        CELLS[cell or layer.cell](**asdict(layer) | fields)
        if isinstance(layer, Recurrent)
        else layer
        for layer in model.layers
    ]
    return replace(model, layers=tuple(layers))


def with_units(model: Model, units: int | Sequence[int]) -> Model:
    """One number for all recurrent layers, or one for each."""
    each = iter([units] * len(model.recurrent) if isinstance(units, int) else units)
    layers = [
        replace(layer, units=next(each)) if isinstance(layer, Recurrent) else layer
        for layer in model.layers
    ]
    return replace(model, layers=tuple(layers))


def with_embedding_size(model: Model, size: int) -> Model:
    if not model.embedding:
        raise InputError("embedding_size: the model has no embedding")
    return replace(model, layers=(replace(model.embedding, size=size), *model.layers[1:]))


def with_logits(model: Model, logits: bool) -> Model:
    if model.loss not in OUTPUT_ACTIVATIONS:
        raise InputError(f"logits: the model's loss is {model.loss}, not a cross-entropy")
    activation = "linear" if logits else OUTPUT_ACTIVATIONS[model.loss]
    last = replace(model.layers[-1], activation=activation)
    return replace(model, layers=(*model.layers[:-1], last))


def with_length(model: Model, length: int) -> Model:
    """A schedule of lengths keeps its proportions."""
    lengths = tuple(max(1, each * length // model.seq_length) for each in model.lengths)
    return replace(model, seq_length=length, lengths=lengths)


def with_shortest(model: Model, shortest: int) -> Model:
    """A cycle of up to 16 lengths, from `seq_length` down to this, long and short in turn."""
    if shortest > model.seq_length:
        raise InputError(f"shortest_length: longer than seq_length, {model.seq_length}")
    span = model.seq_length - shortest
    lengths = [model.seq_length - span * (step * 7 % 16) // 15 for step in range(16)]
    return replace(model, lengths=tuple(dict.fromkeys(lengths)))


def with_depth(model: Model, depth: int) -> Model:
    """Repeat or drop the leading recurrent layers, each with the dropout that follows it."""
    layers = list(model.layers)
    starts = [index for index, layer in enumerate(layers) if isinstance(layer, Recurrent)]
    first, head = model.recurrent[0], starts[0]
    if model.depth > len(starts):
        if len(starts) > 1:
            raise InputError("depth: ambiguous for a model with a fused stack among other layers")
        dropout = first.dropout if depth > 1 else 0.0
        layers[head] = replace(layers[head], num_layers=depth, dropout=dropout)
    elif depth <= len(starts):
        del layers[head : starts[-depth]]
    else:
        block = [layers[head]]
        block += [after for after in layers[head + 1 : head + 2] if isinstance(after, Dropout)]
        layers[head:head] = block * (depth - len(starts))
    return replace(model, layers=tuple(layers))


def dropout_of(model: Model) -> float:
    """Its highest rate."""
    return max(rate for layer in model.layers for rate in [0.0, *_rates(layer).values()])


def with_dropout(model: Model, rate: float) -> Model:
    """Wherever it has dropout."""
    if rate and not dropout_of(model):
        raise ValueError("the model has no dropout to change")
    layers = [replace(layer, **dict.fromkeys(_rates(layer), rate)) for layer in model.layers]
    return replace(model, layers=tuple(layers))


def _rates(layer: Layer) -> dict[str, float]:
    names = ("rate", "dropout", "recurrent_dropout")
    return {name: rate for name in names if (rate := getattr(layer, name, 0.0))}
