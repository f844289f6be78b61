"""Under mixed precision, a float32 last layer loses the mask, so the loss counts the padding."""

import sys

import keras
import numpy as np

keras.mixed_precision.set_global_policy("mixed_bfloat16")
layers = [
    keras.layers.Embedding(5, 4, mask_zero=True),
    keras.layers.LSTM(3, return_sequences=True),
    keras.layers.Dense(1, dtype="float32"),
]
model = keras.Sequential([keras.Input((None,), dtype="int64"), *layers])
model.compile("sgd", "mse")
x = np.array([[4, 1, 0, 0], [2, 3, 0, 0]])
y = 10.0 * (x == 0)[..., None]  # far off, but only where it must not count
loss = model.evaluate(x, y, verbose=0)
print("the loss is", loss, "and without the padding it is near 0")
sys.exit(int(loss > 1))
