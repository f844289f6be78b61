"""Ordinary mistakes with recurrent layers. `mistakes.py FRAMEWORK` prints each one's traceback."""

import json
import sys
import traceback

TORCH = """
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence as pack
x, lstm = torch.ones(5, 3, 4), nn.LSTM(4, 8)
"""
KERAS = """
import keras, numpy as np
from keras.layers import LSTM, Dense, Embedding, Input
x = np.ones((6, 5, 4), "float32")
def fit(*layers, x=x, y=np.ones((6, 1)), loss="mse", batch_size=4):
    model = keras.Sequential(layers)
    model.compile("sgd", loss)
    model.fit(x, y, batch_size=batch_size, verbose=0)
"""
SETUP = {"torch": TORCH, "tensorflow": KERAS}
# Each with a pattern for the first step of the advice.
MISTAKES = {
    "torch": {
        "lstm(torch.ones(5, 3, 7))": "input size",
        "lstm(x, (torch.zeros(1, 5, 8), torch.zeros(1, 5, 8)))": "layers x directions",
        "lstm(x.double())": "dtype",
        "nn.Sequential(lstm, nn.Linear(8, 1))(x)": "tuple",
        "pack(x, [2, 5, 3])": "enforce_sorted",
        "pack(x, [5, 3, 0])": "length 0",
        "lstm(nn.Embedding(5, 4)(torch.tensor([[7]])))": "below the embedding",
        "y, h = lstm(x); y.sum().backward(); lstm(x, h)[0].sum().backward()": "Detach",
        "nn.Linear(8, 1)(nn.LSTM(4, 8, bidirectional=True)(x)[0])": "bidirectional",
        "lstm(x, torch.zeros(1, 3, 8))": "pair",
        "torch.compile(lambda x: lstm(x), fullgraph=True, backend='eager')(x)": "fullgraph",
        "torch.export.export(lstm, (x,), dynamic_shapes=[{0: torch.export.Dim('t')}])": "length",
        "lstm(x)[0][9]": "your own",
    },
    "tensorflow": {
        "fit(LSTM(8), LSTM(8), Dense(1))": "return_sequences",
        "fit(LSTM(8), Dense(1), x=x[:, 0])": "three dimensions",
        "fit(Input(batch_shape=(4, 5, 4)), LSTM(8, stateful=True), Dense(1))": "batch size",
        "fit(Input((5, 4)), LSTM(8, stateful=True), Dense(1))": "batch size",
        "fit(Embedding(5, 4), LSTM(8), Dense(1), x=np.full((6, 5), 7))": "below the embedding",
        "fit(LSTM(8, return_sequences=True), Dense(1), y=np.ones((6, 2)))": "return_sequences",
        "fit(LSTM(8), Dense(2), y=np.full(6, 5), loss='sparse_categorical_crossentropy')": "label",
        "fit(LSTM(8, return_state=True), Dense(1))": "return_state",
        "LSTM(8)(x, initial_state=[np.zeros((6, 8), 'float32')])": "pair",
        "LSTM(8, batch_input_shape=(4, 5, 4))": "keras.Input",
    },
}

if __name__ == "__main__":
    names, printed = {}, {}
    exec(SETUP[sys.argv[1]], names)
    for mistake in MISTAKES[sys.argv[1]]:
        try:
            exec(compile(mistake, "train.py", "exec"), names)
        except Exception:
            printed[mistake] = traceback.format_exc()
    print(json.dumps(printed))
