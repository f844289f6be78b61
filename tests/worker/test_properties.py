"""Each property, against a fault planted in torch. The stand-in's tests have real releases."""

import contextlib

import numpy as np
import pytest

from repro.worker.protocol import PROPERTIES, Stop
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


STATEFUL = GRU | {"stateful": True}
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
    assert {each[0] for each in FAULTS} == set(PROPERTIES)


def test_200_seeded_healthy_networks_down_to_one_unit_raise_no_alarm():
    random = np.random.RandomState(0)

    def pick(*values):
        return values[random.randint(len(values))]

    def block():
        layer = {"type": pick("lstm", "gru", "rnn"), "units": pick(1, 2, 4, 9)}
        layer |= {"bidirectional": pick(True, False), "bias": pick(True, False)}
        layer |= {"dropout": pick(0, 0, 0.01, 0.05, 0.9), "num_layers": pick(1, 1, 2)}
        layer |= {pick("stateful", "initial_state"): pick(True, False)}
        return [layer, *pick([], [], [DENSE], [DROPOUT | {"rate": pick(0.01, 0.5, 0.95)}])]

    for seed in range(200):
        layers = [layer for _ in range(pick(1, 2, 3)) for layer in block()]
        last = {"type": "dense", "units": pick(2, 3), "activation": pick("linear", "softmax")}
        sizes = {"features": pick(1, 5), "seq_length": pick(1, 2, 7), "batch_size": pick(1, 5)}
        sizes["loss_at_every_step"] = pick(True, False)
        axes = {"mask": pick("none", "right"), "inference": pick(False, False, True), "seed": seed}
        reporter = attempted(own(*layers, last, sizes=sizes, **axes))
        assert not reporter.broken, (layers, sizes, axes)
        assert reporter.errors["network float32 output"] < 1e-5
