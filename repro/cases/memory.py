"""Estimate the GPU memory that training needs. docs/figures.md has the origin of the factors."""

from typing import NamedTuple

from repro.cases.model import Dense, Model, Recurrent
from repro.vocabulary import Framework
from repro.wording import GIB, MIB
from repro.worker.frameworks import TRAITS
from repro.worker.protocol import GATES

# cuDNN's reserve space for one layer and direction, in units of that layer's output.
_RESERVE = {"lstm": 5, "gru": 6, "rnn": 1}
CUDA_CONTEXT = 500 * MIB


class Estimate(NamedTuple):
    weights: int
    reserve: int  # what cuDNN keeps from the forward pass for the backward pass
    workspace: int
    activations: int  # inputs, outputs and their gradients

    @property
    def total(self) -> int:
        # Weights come four times: values, gradients and two optimizer moments.
        return 4 * self.weights + self.reserve + self.workspace + self.activations + CUDA_CONTEXT


def parameter_count(model: Model) -> int:
    """As Keras counts them."""
    width = model.input_size
    count = model.embedding.vocabulary * width if model.embedding else 0
    for layer in model.layers:
        if isinstance(layer, Recurrent):
            biases = 2 if layer.cell == "gru" else 1
            for _ in range(layer.num_layers):
                output = layer.directions * layer.units
                count += GATES[layer.cell] * output * (width + layer.units + biases)
                width = output
        elif isinstance(layer, Dense):
            count += (width + 1) * layer.units
            width = layer.units
    return count


def estimate(model: Model, framework: Framework, precision: str = "float32") -> Estimate:
    traits = TRAITS[framework]
    column = model.seq_length * model.batch_size * (2 if precision.endswith("16") else 4)
    inputs = column * model.input_size
    reserve, workspace, activations, copies = 0, 0, 2 * inputs, 0
    for layer in model.recurrent:
        output = column * layer.units
        reserve += ((_RESERVE[layer.cell] + 1) * layer.num_layers - 1) * layer.directions * output
        workspace = max(workspace, traits.workspace[layer.directions - 1] * output + 2 * inputs)
        if traits.copies_in_backward:
            copies = max(copies, inputs + layer.directions * output)
        inputs = layer.directions * output
        activations += 2 * inputs
    return Estimate(4 * parameter_count(model), reserve, workspace, activations + copies)


def held_back(framework: Framework, card_bytes: int, capability: tuple[int, int] | None) -> int:
    """What the framework leaves unused of a card. An unknown card counts as the newest."""
    traits = TRAITS[framework]
    if card_bytes < 2 * GIB:
        return traits.held_back_of_small_cards * MIB
    reached = [major for major in traits.held_back if not capability or major <= capability[0]]
    return traits.held_back[max(reached)] * MIB
