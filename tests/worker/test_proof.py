"""The proof that cuDNN ran, on real graphs that hold cuDNN's real operations."""

import pytest

from repro.worker.protocol import Proof
from tests.support.jobs import job
from tests.support.worker import trainer

pytestmark = pytest.mark.slow


def torch_trace(output):
    from repro.worker.frameworks.torch.device import CudnnTrace

    return CudnnTrace([output], 1)


def keras_trainer(**settings):
    described = job(framework="tensorflow", batch_size=2, units=4, seq_length=5, **settings)
    return trainer(described)


@pytest.fixture
def keras_sees_a_gpu(monkeypatch):
    monkeypatch.setattr("keras.src.backend.tensorflow.rnn._is_gpu_available", lambda: True)


@pytest.mark.usefixtures("keras_sees_a_gpu")
@pytest.mark.parametrize(
    ("settings", "calls"),
    [
        ({"model": "stacked"}, 4),
        ({"model": "imdb", "mask": "right"}, 2),
        ({"model": "rmsprop-120", "cell": "gru"}, 1),
    ],
)
def test_keras_step_holds_both_operations_and_cannot_finish_without_a_gpu(settings, calls):
    made = keras_trainer(**settings)
    with pytest.raises(Exception, match=r"No OpKernel.*CudnnRNN"):
        made.run_epoch(range(1))
    proof = Proof("cpu", calls, calls, calls)
    assert made.trace.proof(made.network) == proof


@pytest.mark.usefixtures("keras_sees_a_gpu")
def test_keras_check_goes_through_cudnn_too():
    from repro.worker.check.layers import check_layers

    described = job(model="imdb", framework="tensorflow", batch_size=2, seq_length=5, mask="right")
    with pytest.raises(Exception, match=r"No OpKernel.*CudnnRNN"):
        check_layers(trainer(described))


@pytest.mark.usefixtures("keras_sees_a_gpu")
@pytest.mark.parametrize("control", [{"cudnn": False}, {"activation": "relu"}, {"cell": "rnn"}])
def test_keras_controls_hold_none(control):
    made = keras_trainer(model="lstm-256", **control)
    made.run_epoch(range(1))
    proof = made.trace.proof(made.network)
    assert (proof.forward, proof.backward) == (0, 0)


def test_torch_counts_cudnn_nodes_behind_other_operations():
    import torch

    x = torch.empty(5, 2, 3, device="meta", requires_grad=True)
    weights = torch.nn.LSTM(3, 4, device="meta")._flat_weights
    state = torch.empty(1, 2, 4, device="meta")
    settings = (2, 4, 0, 1, False, 0.0, True, False, [], None)
    output = torch._cudnn_rnn(x, weights, 4, None, state, state, *settings)[0]
    proof = torch_trace(output.transpose(0, 1).sum()).proof()
    assert (proof.forward, proof.backward) == (1, 0)


def test_torch_counts_backward_only_once_it_has_run():
    import torch

    class CudnnRnn(torch.autograd.Function):
        forward = backward = staticmethod(lambda _, x: x * 2)

    x = torch.ones(1, 1, 1, requires_grad=True)
    loss = torch.nn.LSTM(1, 1)(CudnnRnn.apply(x))[0].sum()
    trace = torch_trace(loss)
    assert trace.proof() == Proof("cpu", 1, 1, 0)
    loss.backward()
    assert trace.proof() == Proof("cpu", 1, 1, 1)
