"""A user's Keras program, for Keras 2 or 3. It aborts in its last step if given an argument."""

import os
import sys

import numpy as np
import tensorflow as tf

keras, layers = tf.keras, tf.keras.layers
getattr(keras.utils, "set_random_seed", tf.random.set_seed)(0)
random = np.random.RandomState(0)
model = keras.Sequential(
    [
        keras.Input([None], dtype="int32"),
        layers.Embedding(50, 6, mask_zero=True),
        layers.Bidirectional(layers.LSTM(8, return_sequences=True)),
        layers.Dropout(0.1),
        layers.GRU(4, activation="relu"),
        layers.Dense(1),
    ]
)
model.compile("adam", "mse")
x, y = random.randint(1, 50, (12, 9)), random.rand(12, 1).astype("float32")
print("loss", model.fit(x, y, batch_size=4, epochs=2, shuffle=False, verbose=0).history["loss"])

own, optimizer = layers.LSTM(5), keras.optimizers.SGD()
print("loss", own(tf.ones([1, 2, 3])).numpy().sum())


@tf.function(input_signature=[tf.TensorSpec([None, None, 3])])
def step(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(own(batch * 2))
    if len(sys.argv) > 1:
        with tf.device("CPU"):
            tf.numpy_function(lambda n: os.abort() if n == 7 else n, [tf.shape(batch)[1]], tf.int32)
    optimizer.apply_gradients(zip(tape.gradient(loss, own.weights), own.weights))  # noqa: B905
    return loss


for length in (5, 6, 7):
    print("loss", step(tf.ones([2, length, 3])).numpy())
