from dataclasses import replace

import numpy as np
import pytest

from repro.cases.matrix import shipped_models
from repro.cases.memory import parameter_count
from repro.worker.training.data import Batches
from tests.support.jobs import job
from tests.support.worker import trainer

REPORTED = {
    "stacked": (97_284, "MeanSquaredError", "mse_loss", "Adam", 1e-3),
    "imdb": (598_209, "BinaryCrossentropy", "binary_cross_entropy", "Adam", 1e-4),
    "embedding-5521": (11_431_198, "CategoricalCrossentropy", "nll_loss", "RMSprop", 1e-3),
    "rmsprop-120": (8_952, "MeanSquaredError", "mse_loss", "RMSprop", 1e-3),
    "lstm-256": (336_385, "BinaryCrossentropy", "binary_cross_entropy", "Adam", 1e-3),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REPORTED)
def test_parameters_loss_and_optimizer_are_the_reported_ones(name):
    count, keras_loss, torch_loss, optimizer, rate = REPORTED[name]
    described = job(model=name, framework="tensorflow")
    assert parameter_count(shipped_models()[name]) == count

    keras = trainer(described).network
    assert keras.count_params() == count
    assert (type(keras.loss).__name__, type(keras.optimizer).__name__) == (keras_loss, optimizer)
    assert float(keras.optimizer.learning_rate) == pytest.approx(rate)

    built = trainer(job(model=name, framework="torch"))
    second_biases = sum(4 * each.units * each.directions for each in described.model.recurrent)
    assert sum(p.numel() for p in built.names["layers"].parameters()) == count + second_biases
    made = built.names["optimizer"]
    assert (type(made).__name__, made.defaults["lr"]) == (optimizer, rate)
    assert torch_loss in built.names["loss_of"].__code__.co_names


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        *({"model": name} for name in REPORTED),
        {"model": "imdb", "logits": True, "mask": "right", "cell": "gru"},
        {"model": "embedding-5521", "logits": True, "units": 8},
        {"model": "lstm-256", "cell": "rnn", "mask": "right", "cudnn": False},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_both_frameworks_agree_on_outputs_loss_and_gradients(settings):
    import tensorflow as tf
    import torch

    described = job(framework="tensorflow", batch_size=3, seq_length=20, **settings)
    in_keras, in_torch = trainer(described), trainer(replace(described, framework="torch"))
    keras, modules = in_keras.network, in_torch.names["layers"].eval()

    def as_in_torch(arrays, gradient=False):
        arrays = iter(arrays)
        for layer, width in described.model.with_inputs():
            groups = [[next(arrays) for _ in group] for group in layer.weight_shapes(width)]
            yield from in_torch.builder.own_weights(layer, groups, gradient)

    for weight, array in zip(modules.parameters(), as_in_torch(keras.get_weights()), strict=True):
        weight.data.copy_(torch.as_tensor(array))
    x, y = Batches(described)[2]
    with tf.GradientTape() as tape:
        keras_output = keras(x, training=False)
        keras_loss = keras.loss(y, keras_output)
    gradients = [
        tf.convert_to_tensor(each).numpy()
        for each in tape.gradient(keras_loss, keras.trainable_weights)
    ]
    (loss := in_torch.names["loss_of"](in_torch.names["forward"](x), x, y)).backward()
    pairs = zip(
        [
            in_torch.names["forward"](x).detach(),
            loss.detach(),
            *(p.grad for p in modules.parameters()),
        ],
        [keras_output, keras_loss, *as_in_torch(gradients, True)],
        strict=True,
    )
    for ours, theirs in pairs:
        theirs = tf.convert_to_tensor(theirs).numpy()
        assert np.abs(theirs).max() > 0
        assert np.abs(np.asarray(ours) - theirs).max() <= 1e-4 * np.abs(theirs).max()


def test_data_is_seeded_and_has_the_reported_shapes():
    batches = Batches(job(model="imdb", framework="torch"))
    assert [batches[step][0].shape for step in range(3)] == [(64, 1615), (64, 1850), (64, 2537)]
    x = batches[1][0]
    assert x[0].all()
    assert not x.all()
    assert np.array_equal(x, Batches(job(model="imdb", framework="torch"))[1][0])
    assert not np.array_equal(x, Batches(job(model="imdb", framework="torch", seed=1))[1][0])
