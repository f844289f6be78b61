"""Estimate the GPU memory that a job needs. docs/figures.md has the origin of the factors."""

import math
from typing import NamedTuple

from repro.cases.case import Case
from repro.common.wording import GIB, MIB
from repro.outcomes.vocabulary import Framework
from repro.worker.frameworks import TRAITS
from repro.worker.job import Model

# cuDNN's reserve space for one layer and direction, in units of that layer's output.
_RESERVE = {"lstm": 5, "gru": 6, "rnn": 1}
CUDA_CONTEXT = 500 * MIB
MARGIN = 1.25  # for an estimate that no card has confirmed


class Need(NamedTuple):
    """Bytes that must be free on a card."""

    estimate: int = 0  # with less, the job is not tried
    with_margin: int = 0  # with less, running out of memory is no fault


class Estimate(NamedTuple):
    weights: int
    reserve: int  # what cuDNN keeps from the forward pass for the backward pass
    workspace: int
    activations: int  # inputs, outputs and their gradients
    optimizer: int  # the weights' gradients and moments
    check: int = 0  # what the check holds beyond all that

    @property
    def total(self) -> int:
        return sum(self) + CUDA_CONTEXT


def parameter_count(model: Model) -> int:
    """As Keras counts them."""
    groups = [group for layer, width in model.with_inputs() for group in layer.weight_shapes(width)]
    return sum(math.prod(shape) for group in groups for shape in group.values())


def estimate(
    model: Model,
    framework: Framework,
    precision: str = "float32",
    inference: bool = False,
    checked: bool = False,
) -> Estimate:
    traits = TRAITS[framework]
    column = model.seq_length * model.batch_size * (2 if precision.endswith("16") else 4)
    sequences = column * model.input_size  # all that have a value for each time step
    reserve = workspace = copies = 0
    for index, (layer, width) in enumerate(model.with_inputs()):
        if layer.is_recurrent:
            inputs, output = column * width, column * layer.units
            reserve += (
                ((_RESERVE[layer.type] + 1) * layer.num_layers - 1) * layer.directions * output
            )
            workspace = max(workspace, traits.workspace[layer.directions - 1] * output + 2 * inputs)
            copies = max(copies, inputs + column * layer.width)
            sequences += column * layer.width
        elif model.gives_sequences(index):
            sequences += column * layer.units
    weights = 4 * parameter_count(model)
    moments = 0 if model.optimizer == "sgd" or inference else 2
    # The states from which laps start. After those, a layer's weights, input and output.
    states = 2 if model.steps <= 7 else 4
    check = max(states * (2 + moments) * weights, 2 * weights + copies) if checked else 0
    if inference:
        reserve = reserve if traits.reserves_in_inference else 0
        return Estimate(weights, reserve, workspace, sequences, 0, check)
    activations = 2 * sequences + (copies if traits.copies_in_backward else 0)
    return Estimate(weights, reserve, workspace, activations, (1 + moments) * weights, check)


def need(case: Case, card_bytes: int, capability: tuple[int, int] | None) -> Need:
    if not (job := case.training):
        return Need()
    unusable = _held_back(job.framework, card_bytes, capability)
    total = estimate(job.model, job.framework, job.precision, job.inference, job.check).total
    if not job.limits_memory:
        return Need(total + unusable, int(total * MARGIN) + unusable)
    limit = int((job.memory_fraction or 0) * card_bytes or (job.memory_limit_gib or 0) * GIB)
    if limit >= card_bytes and not job.memory_fraction:
        return Need()  # the card stands in for the limit, and the case means to find out
    if TRAITS[job.framework].takes_its_limit:  # cuDNN must start in what is left
        return Need(limit + CUDA_CONTEXT, limit + CUDA_CONTEXT + unusable)
    return Need(min(total, limit), min(int(total * MARGIN), limit + CUDA_CONTEXT))


def _held_back(framework: Framework, card_bytes: int, capability: tuple[int, int] | None) -> int:
    """What the framework leaves unused of a card. An unknown card counts as the newest."""
    traits = TRAITS[framework]
    if card_bytes < 2 * GIB:
        return traits.held_back_of_small_cards * MIB
    reached = [major for major in traits.held_back if not capability or major <= capability[0]]
    return traits.held_back[max(reached)] * MIB
