"""Estimate the GPU memory that training needs. docs/figures.md has the origin of the factors."""

from typing import NamedTuple

from repro.cases.model import Dense, Model, Recurrent
from repro.vocabulary import Framework
from repro.wording import MIB

_GATES = {"lstm": 4, "gru": 3, "rnn": 1}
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
                count += _GATES[layer.cell] * output * (width + layer.units + biases)
                width = output
        elif isinstance(layer, Dense):
            count += (width + 1) * layer.units
            width = layer.units
    return count


def estimate(model: Model, framework: Framework, precision: str = "float32") -> Estimate:
    column = model.seq_length * model.batch_size * (2 if precision.endswith("16") else 4)
    inputs = column * model.input_size
    reserve, workspace, activations, copies = 0, 0, 2 * inputs, 0
    for layer in model.recurrent:
        output = column * layer.units
        reserve += ((_RESERVE[layer.cell] + 1) * layer.num_layers - 1) * layer.directions * output
        if framework == "tensorflow":
            workspace = max(workspace, 4 * output + 2 * inputs)
        else:
            workspace = max(workspace, (14 if layer.bidirectional else 5) * output + 2 * inputs)
            # Backward makes the input and the output's gradient contiguous.
            copies = max(copies, inputs + layer.directions * output)
        inputs = layer.directions * output
        activations += 2 * inputs
    return Estimate(4 * parameter_count(model), reserve, workspace, activations + copies)


def held_back(framework: Framework, card_bytes: int, capability: tuple[int, int] | None) -> int:
    """What the framework leaves unused: TensorFlow's MinSystemMemory, in gpu_device.cc."""
    if framework != "tensorflow":
        return 0
    if card_bytes < 2**31:
        return 225 * MIB
    major = capability[0] if capability else 9
    return (500 if major <= 6 else {7: 1050, 8: 1536}.get(major, 1800)) * MIB
