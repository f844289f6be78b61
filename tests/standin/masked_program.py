"""Two LSTMs over padded tokens, unseeded."""

import keras
import numpy as np

layers = keras.layers
model = keras.Sequential(
    [
        keras.Input((None,), dtype="int32"),
        layers.Embedding(20, 4, mask_zero=True),
        layers.LSTM(4, return_sequences=True, name="lower"),
        layers.LSTM(4, name="upper"),
        layers.Dense(1),
    ]
)
tokens = np.random.randint(1, 20, (16, 6))
tokens[::2, 3:] = 0
model.compile("adam", "mse")
model.fit(tokens, np.ones(16), batch_size=8, verbose=0)
