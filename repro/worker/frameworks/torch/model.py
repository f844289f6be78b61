"""Build a model, its loss and its optimizer."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

if TYPE_CHECKING:
    from ...protocol import Layer, Model


_ACTIVATIONS = {
    "linear": nn.Identity,
    "relu": nn.ReLU,
    "sigmoid": nn.Sigmoid,
    "softmax": functools.partial(nn.Softmax, dim=-1),
}


class Network(nn.Module):  # type: ignore[misc]
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.layers = nn.ModuleList(build_layer(*pair) for pair in model.layers_with_inputs())
        self.last_recurrent = max(i for i, m in enumerate(self.layers) if isinstance(m, nn.RNNBase))

    def forward(self, x: Any, lengths: Any = None) -> Any:
        for index, layer in enumerate(self.layers):
            if not isinstance(layer, nn.RNNBase):
                x = layer(x)
            elif index < self.last_recurrent:
                x, _ = run_sequence(layer, x, lengths)
            else:
                # Each direction's final state: what Keras gives without return_sequences.
                _, state = layer(_packed(x, lengths))
                hidden = state[0] if isinstance(state, tuple) else state
                x = torch.cat([hidden[-2], hidden[-1]], 1) if layer.bidirectional else hidden[-1]
        return x


def build_layer(layer: Layer, width: int) -> Any:
    kind = layer.type
    if kind == "embedding":
        return nn.Embedding(layer.vocabulary, layer.size)
    if kind == "dropout":
        return nn.Dropout(layer.rate)
    if kind == "dense":
        return nn.Sequential(nn.Linear(width, layer.units), _ACTIVATIONS[layer.activation]())
    options = {key: getattr(layer, key) for key in ("num_layers", "dropout", "bidirectional")}
    if kind == "rnn":
        options["nonlinearity"] = layer.activation
    return getattr(nn, kind.upper())(width, layer.units, batch_first=True, **options)


def _packed(x: Any, lengths: Any) -> Any:
    if lengths is None:
        return x
    return pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)


def run_sequence(layer: Any, x: Any, lengths: Any) -> Any:
    output, state = layer(_packed(x, lengths))
    if lengths is not None:
        output, _ = pad_packed_sequence(output, batch_first=True, total_length=x.shape[1])
    return output, state


def loss_function(model: Model) -> Any:
    if model.loss == "mse":
        return nn.MSELoss()
    if model.loss == "binary-crossentropy":
        return nn.BCEWithLogitsLoss() if model.has_logits else nn.BCELoss()
    if model.has_logits:
        return lambda output, y: nn.functional.cross_entropy(output, y.argmax(1))
    return lambda output, y: nn.functional.nll_loss(output.clamp(min=1e-7).log(), y.argmax(1))


def build_optimizer(model: Model, parameters: Any) -> Any:
    """With Keras's constants, since the reports come from Keras."""
    if model.optimizer == "adam":
        return torch.optim.Adam(parameters, lr=model.learning_rate, eps=1e-7)
    return torch.optim.RMSprop(parameters, lr=model.learning_rate, alpha=0.9, eps=1e-7)
