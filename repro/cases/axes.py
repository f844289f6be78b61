"""Apply the axes that change a model's shape."""

from typing import Any

from msgspec.structs import asdict, replace

from repro.cases.model import (
    CELLS,
    OUTPUT_ACTIVATIONS,
    Dense,
    Dropout,
    Embedding,
    Layer,
    Model,
    Recurrent,
)
from repro.cases.settings import ModelSettings
from repro.errors import InputError


def apply_axes(model: Model, settings: ModelSettings) -> Model:
    if settings.embedding_size and not model.embedding:
        raise InputError(f"embedding_size: {settings.model} has no embedding")
    if settings.logits is not None and model.loss not in OUTPUT_ACTIVATIONS:
        raise InputError(f"logits: the loss of {settings.model} is not a cross-entropy")
    if settings.depth:
        model = with_depth(model, settings.depth)
    if settings.seq_length:
        model = with_length(model, settings.seq_length)
    layers = [_changed(layer, settings) for layer in model.layers]
    if settings.logits is not None and isinstance(layers[-1], Dense):
        activation = "linear" if settings.logits else OUTPUT_ACTIVATIONS[model.loss]
        layers[-1] = replace(layers[-1], activation=activation)
    given = _given(settings, "batch_size", "steps", "validation_steps")
    return replace(model, layers=tuple(layers), **given)


def with_length(model: Model, length: int) -> Model:
    """A schedule of lengths keeps its proportions."""
    lengths = tuple(max(1, each * length // model.seq_length) for each in model.lengths)
    return replace(model, seq_length=length, lengths=lengths)


def with_units(model: Model, most: int) -> Model:
    layers = [
        replace(layer, units=min(layer.units, most)) if isinstance(layer, Recurrent) else layer
        for layer in model.layers
    ]
    return replace(model, layers=tuple(layers))


def with_depth(model: Model, depth: int) -> Model:
    """Repeat or drop the leading recurrent layers, each with the dropout that follows it."""
    layers = list(model.layers)
    starts = [index for index, layer in enumerate(layers) if isinstance(layer, Recurrent)]
    first, head = model.recurrent[0], starts[0]
    if model.depth > len(starts):
        if len(starts) > 1:
            raise InputError("depth: ambiguous for a model with a fused stack among other layers")
        layers[head] = replace(layers[head], num_layers=depth, dropout=first.dropout * (depth > 1))
    elif depth <= len(starts):
        del layers[head : starts[-depth]]
    else:
        block = layers[head : head + 1 + isinstance(layers[head + 1], Dropout)]
        layers[head:head] = block * (depth - len(starts))
    return replace(model, layers=tuple(layers))


def _changed(layer: Layer, settings: ModelSettings) -> Layer:
    if isinstance(layer, Recurrent):
        fields = asdict(layer) | _given(settings, "units", "activation")
        return CELLS[settings.cell or layer.cell](**fields)
    if isinstance(layer, Embedding) and settings.embedding_size:
        return replace(layer, size=settings.embedding_size)
    return layer


def _given(settings: ModelSettings, *keys: str) -> dict[str, Any]:
    return {key: value for key in keys if (value := getattr(settings, key)) is not None}
