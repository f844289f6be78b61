"""Each property, against a fault planted in torch. The stand-in's tests have real releases."""

import contextlib

import numpy as np
import pytest

from repro.cases.matrix import load_matrix
from repro.worker.protocol import PROPERTIES, Stop
from tests.support.healthy import alarms, drawn
from tests.support.worker import DENSE, DROPOUT, GRU, attempted, broken, own

pytestmark = pytest.mark.slow


def changed(name, change):
    """Plant `change(the real forward, self, *arguments)` in that class of torch.nn."""

    def plant(patch, torch):
        kind = getattr(torch.nn, name)
        forward = kind.forward
        patch(kind, "forward", lambda self, *given: change(forward, self, *given))

    return plant


def ignores_lengths_of_a_wide_input(patch, torch):
    pack, pad = torch.nn.utils.rnn.pack_padded_sequence, torch.nn.utils.rnn.pad_packed_sequence
    seen = []

    def padded(*arguments, **named):
        seen.append(result := pad(*arguments, **named))
        return result

    def packed(x, lengths, **named):  # those of a layer's own output
        lost = any(x is each[0] for each in seen)
        return pack(x, [x.shape[1]] * len(x) if lost else lengths, **named)

    patch(torch.nn.utils.rnn, "pad_packed_sequence", padded)
    patch(torch.nn.utils.rnn, "pack_padded_sequence", packed)


def dropout_is(make):
    def plant(patch, torch):
        dropout = torch.nn.functional.dropout
        patch(
            torch.nn.functional, "dropout", lambda x, p, training, *_: make(dropout, x, p, training)
        )

    return plant


def optimizer_does(change):
    def plant(patch, torch):
        patch(
            torch.optim.Adam,
            "step",
            lambda self: [change(w.data) for w in self.param_groups[0]["params"]],
        )

    return plant


def forgets_a_carried_state(forward, self, x, state=None):
    return forward(self, x, state if state is not None and state.requires_grad else None)


def in_backward(change, only):
    """The GRU's output is right, and the gradient that enters it is not."""

    def planted(forward, self, *given):
        results = forward(self, *given)
        for each in results if only(self, *given) and results[0].requires_grad else ():
            each.register_hook(lambda gradient: None if gradient is None else change(gradient))
        return results

    return changed("GRU", planted)


def climbs(patch, torch):
    step = torch.optim.Adam.step
    patch(
        torch.optim.Adam,
        "step",
        lambda self: (self.param_groups[0].update(maximize=True), step(self)),
    )


def forgets_a_bias(patch, torch):
    start = torch.nn.GRU.__init__

    def started(self, *given, **named):
        start(self, *given, **named)
        self.bias_hh_l0.register_hook(lambda gradient: 0 * gradient)

    patch(torch.nn.GRU, "__init__", started)


def loss_is_a_sum(patch, torch):
    mse = torch.nn.functional.mse_loss
    patch(torch.nn.functional, "mse_loss", lambda *given: mse(*given, reduction="sum"))


def wrong_once(patch, torch):
    calls = iter([1, 3])
    changed("GRU", lambda f, self, x: f(self, x * next(calls, 1)))(patch, torch)


STATEFUL = GRU | {"stateful": True}
FUSED = GRU | {"dropout": 0.1, "num_layers": 2}
# The property, words of where it broke, the fault, and the model.
FAULTS = [
    ("padding", "layer 2", ignores_lengths_of_a_wide_input, own(GRU, GRU, DENSE, mask="right")),
    (
        "repeats",
        "two predictions",
        dropout_is(lambda f, x, p, _: f(x, p, True)),
        own(GRU, DROPOUT, DENSE),
    ),
    (
        "dropout-share",
        "drops 0%, not 40%",
        dropout_is(lambda f, x, p, on: x / (1 - p * on)),
        own(GRU, DROPOUT, GRU),
    ),
    (
        "dropout-share",
        "scales wrongly",
        dropout_is(lambda f, x, p, on: f(x, p, on) * (1 - p * on)),
        own(GRU, DROPOUT, DENSE),
    ),
    (
        "dropout-effect",
        "dropout = 0.3",
        dropout_is(lambda f, x, *_: x),
        own(GRU | {"dropout": 0.3}),
    ),
    (
        "dropout-in-inference",
        "dropout = 0.3",
        dropout_is(lambda f, x, p, _: f(x, p, True)),
        own(GRU | {"dropout": 0.3}, inference=True),
    ),
    (
        "range",
        "cannot pass 1",
        changed("GRU", lambda f, self, x: [y * (9 if self.dropout else 1) for y in f(self, x)]),
        own(GRU | {"dropout": 0.3, "num_layers": 2}),
    ),
    (
        "shapes",
        "gives (2, 3, 8), (8, 2) in place of",
        changed("GRU", lambda f, self, x: (f(self, x)[0], f(self, x)[1][0])),
        own(GRU, sizes={"loss_at_every_step": True}),
    ),
    ("carried-state", "layer 1", changed("GRU", forgets_a_carried_state), own(STATEFUL, GRU)),
    # Only a batch of one step shows this one.
    (
        "carried-state",
        "layer 1",
        changed("GRU", forgets_a_carried_state),
        own(STATEFUL | {"bidirectional": True}, DENSE, sizes={"seq_length": 100}),
    ),
    (
        "network",
        "layer 2 (dense)",
        changed("Linear", lambda f, self, x: f(self, x) * (1.01 - 0.01 * self.training)),
        own(GRU, DENSE),
    ),
    ("output", "layer 1", changed("GRU", lambda f, self, x: f(self, x * 1.01)), own(GRU)),
    (
        "gradient",
        "layer 1",
        changed("GRU", lambda f, self, x: f(self, 2 * x - x.detach())),
        own(GRU),
    ),
    ("laps", "step 2 and step 4", wrong_once, own(GRU, DENSE)),
    ("loss", "the loss of a batch", loss_is_a_sum, own(GRU, DENSE)),
    ("loss", "the loss of a batch", loss_is_a_sum, own(GRU, DENSE, inference=True)),
    ("step-gradient", "weight 3 of a layer of type gru", forgets_a_bias, own(GRU, DENSE)),
    ("update", "after update 1 of adam", climbs, own(GRU, DENSE)),
    (
        "dropout-share",
        "drops 100%, not 10%",
        dropout_is(lambda f, x, p, on: f(x, 1.0, on)),
        own(GRU | {"dropout": 0.1}),
    ),
    (
        "dropout-gradient",
        "not finite",
        in_backward(lambda g: g * np.nan, lambda self, x: self.dropout and x.requires_grad),
        own(FUSED),
    ),
    (
        "dropout-gradient",
        "not its slope",
        in_backward(lambda g: g * 0.7, lambda self, x: self.dropout),
        own(FUSED),
    ),
    ("weights-move", "any layer", optimizer_does(lambda w: None), own(GRU, DENSE, check=False)),
    (
        "weights-move",
        "recurrent layer 1",
        optimizer_does(lambda w: len(w) == 3 and w.add_(1)),
        own(GRU, DENSE, check=False),
    ),
    ("weights-finite", "", optimizer_does(lambda w: w.div_(0)), own(GRU, steps=1, check=False)),
    (
        "input-matters",
        "",
        changed("GRU", lambda f, self, x: f(self, 0 * x)),
        own(GRU, inference=True, check=False),
    ),
    (
        "loss-possible",
        "is nan at step 1",
        changed("Linear", lambda f, self, x: f(self, x) * np.nan),
        own(GRU, DENSE),
    ),
]


@pytest.mark.parametrize(
    ("name", "words", "plant", "job"), FAULTS, ids=[each[0] for each in FAULTS]
)
def test_a_broken_property_is_named(monkeypatch, capsys, name, words, plant, job):
    import torch

    assert not broken(job)
    plant(monkeypatch.setattr, torch)
    with contextlib.suppress(Stop):
        attempted(job)
    (said,) = [line for line in capsys.readouterr().out.splitlines() if PROPERTIES[name] in line]
    assert words in said


def test_every_property_has_its_fault():
    """tests/worker/test_laws.py and tests/watch plant the rest."""
    laws = {each.law for each in load_matrix("laws", ["cpu"])}
    assert {each[0] for each in FAULTS} == set(PROPERTIES) - laws - {"record"} | {"padding"}


def test_seeded_healthy_models_raise_no_alarm(framework):
    seeds = range({"torch": 80, "tensorflow": 1}[framework])
    assert not list(alarms(drawn(framework, "cpu", seed) for seed in seeds))
