"""Each law holds on a healthy model, and breaks when its fault is planted."""

import inspect
import subprocess
import sys

import pytest

from repro.cases.matrix import load_matrix
from repro.worker import attempt
from repro.worker.protocol import Order
from repro.worker.training.reporter import Reporter
from tests.support.project import planted
from tests.support.worker import job

pytestmark = pytest.mark.slow


def breaks(law, framework="torch", **settings):
    described = job(framework=framework, law=law, **settings)
    reporter = Reporter(Order(described), len)
    attempt.attempt(described, reporter)
    return list(reporter.broken.values())


@pytest.fixture(autouse=True)
def _folder_is_kept(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_every_argument_of_the_installed_layers_is_drawn():
    import keras
    import torch

    from repro.worker.frameworks.keras import drawn as of_keras
    from repro.worker.frameworks.torch import drawn as of_torch

    def arguments(*functions):
        return {name for each in functions for name in inspect.signature(each).parameters}

    kinds = "LSTM GRU SimpleRNN RNN LSTMCell GRUCell SimpleRNNCell StackedRNNCells ConvLSTM1D "
    kinds += "ConvLSTM2D ConvLSTM3D Bidirectional Masking Embedding TimeDistributed"
    of_the_form = "units filters kernel_size cell cells layer backward_layer input_dim output_dim"
    others = {*of_the_form.split(), "mask_zero", "weights", "quantization_config", "kwargs"}
    found = arguments(*(getattr(keras.layers, kind) for kind in kinds.split()))
    assert found - others <= {*of_keras.OPTIONS, *of_keras.INERT}

    nn, helpers = torch.nn, torch.nn.utils.rnn
    found = arguments(nn.RNNBase, nn.RNNCell, nn.LSTMCell, nn.GRUCell, helpers.pad_sequence)
    found |= arguments(helpers.pack_padded_sequence, helpers.pad_packed_sequence)
    data = {"mode", "device", "input", "lengths", "sequence", "sequences"}
    assert found - data <= {*of_torch.OPTIONS}


def scaled_when(condition):
    def plant(patch, torch):
        forward = torch.nn.LSTM.forward

        def wrong(self, x, state=None):
            output, last = forward(self, x, state)
            if not condition(self, x, state, torch):
                return output, last
            return output, tuple(each * 1.01 for each in last)

        patch(torch.nn.LSTM, "forward", wrong)

    return plant


def returning(change):
    def plant(patch, torch):
        forward = torch.nn.LSTM.forward
        patch(torch.nn.LSTM, "forward", lambda *given: change(*forward(*given)))

    return plant


def a_copy_is_the_original(patch, torch):
    patch(torch.nn.LSTM, "__deepcopy__", lambda self, memo: self, raising=False)


PLANTED = [
    ("runs", "", returning(lambda output, last: (output * float("nan"), last))),
    ("devices", "", scaled_when(lambda m, x, s, torch: torch.backends.mkldnn.enabled)),
    ("padding", "", scaled_when(lambda m, x, s, torch: not torch.is_tensor(x))),
    ("rows", "", scaled_when(lambda m, x, s, torch: x.shape[1] > 1)),
    ("chunks", "", scaled_when(lambda m, x, s, torch: s is not None)),
    ("reset", "", lambda patch, torch: patch(torch.nn.LSTM, "load_state_dict", lambda *_: None)),
    ("cell", "", scaled_when(lambda *_: True)),
    ("halves", "", scaled_when(lambda m, *_: m.bidirectional)),
    ("compiled", "how=trace", scaled_when(lambda m, x, s, torch: torch.jit.is_tracing())),
    ("copies", "", a_copy_is_the_original),
    ("declared", "", returning(lambda output, last: (output.double(), last))),
    ("options", "", lambda patch, torch: patch(torch.nn.LSTM, "train", lambda self, *_: self)),
]


def test_each_law_of_torch_has_a_planted_fault():
    shipped = {each.law for each in load_matrix("laws", ["cpu"]) if each.framework == "torch"}
    assert shipped == {law for law, _, _ in PLANTED}


@pytest.mark.parametrize(("law", "options", "plant"), PLANTED, ids=[row[0] for row in PLANTED])
def test_a_law_holds_until_its_fault_is_planted(monkeypatch, law, options, plant):
    import torch

    assert not breaks(law, options=options)
    plant(monkeypatch.setattr, torch)
    assert [each.property for each in breaks(law, options=options)] == [law]


def test_a_fault_is_found_shrunk_and_listed_once(monkeypatch):
    import torch

    scaled_when(lambda m, x, s, torch: m.proj_size and s is not None)(monkeypatch.setattr, torch)
    first, second = (breaks("chunks", steps=60) for _ in range(2))
    assert [each.trigger for each in first] == ["proj_size=2"]
    assert first == second


@pytest.mark.parametrize(
    "law", [each.law for each in load_matrix("laws", ["cpu"]) if each.framework == "tensorflow"]
)
def test_the_plainest_keras_model_keeps_each_law(law):
    assert not breaks(law, "tensorflow", options="")


def test_keras_padding_breaks_when_masks_are_dropped(monkeypatch):
    import keras

    loop = keras.layers.LSTM.inner_loop
    monkeypatch.setattr(
        keras.layers.LSTM,
        "inner_loop",
        lambda *given, **named: loop(*given, **named | {"mask": None}),
    )
    assert [each.property for each in breaks("padding", "tensorflow", options="mask=left")] == [
        "padding"
    ]


def test_a_real_fault_is_red_and_named_until_it_is_accepted(project):
    """Every release of torch that the laws run on has this one."""
    known = next(
        c for c in load_matrix("regressions", ["cpu"]) if c.name == "parametrized-deepcopy"
    )
    project.matrix({"framework": "torch", "law": known.law, "options": known.job.options})
    out = project.run(code=1)
    ((broken,),) = [each["broken"] for each in project.attempts()]
    assert (broken["known_fault"], "cause unknown" in out) == (known.name, False)
    assert f"--accept {known.name}" in out.replace("=", " ")
    plain = subprocess.run([sys.executable, "-I", broken["script"]], capture_output=True)
    assert plain.returncode == 1
    project.repro("report", "results", "--gate", "--accept=mask-dropped", code=1)
    project.repro("report", "results", "--gate", f"--accept={known.name}")
    project.run(f"--accept={known.name}")


def test_a_crash_keeps_its_model_and_is_never_accepted(project):
    project.matrix({"framework": "torch", "law": "runs", "env": planted("abort")})
    project.run("--accept=export-shapes", code=1)
    (made,) = project.attempts()
    assert made["ending"] == "SIGABRT"
    with open(made["broken"][-1]["script"]) as script:
        assert "def make" in script.read()
