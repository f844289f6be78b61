"""Unseeded and shuffled, with dropout. Arguments: the framework, and perhaps a seed."""

import hashlib
import os
import sys

import numpy as np

seed, width = sys.argv[2:], int(os.environ.get("WIDTH", 6))
np.random.seed(*map(int, seed))
x, y = np.random.randn(40, 12, 3).astype("float32"), np.random.randn(40, 1).astype("float32")

if sys.argv[1] == "torch":
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.front = nn.Sequential(nn.Conv1d(3, 5, 3), nn.BatchNorm1d(5), nn.ReLU())
            self.memory = nn.LSTM(5, width, 2, batch_first=True, dropout=0.3)
            self.head = nn.Linear(width, 1)

        def forward(self, x):
            features = nn.functional.dropout(self.front(x.transpose(1, 2)), 0.2, self.training)
            return self.head(self.memory(features.transpose(1, 2))[0][:, -1])

    torch.manual_seed(*seed) if seed else None
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Net().to(device)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        for rows in torch.randperm(40).split(8):
            optimizer.zero_grad()
            batch, wanted = (torch.as_tensor(each)[rows].to(device) for each in (x, y))
            (model(batch) - wanted).pow(2).mean().backward()
            optimizer.step()
    weights = [each.cpu().numpy() for each in model.state_dict().values()]
else:
    if sys.argv[1] == "keras":
        import keras
    else:
        from tensorflow import keras
    layers = keras.layers
    keras.utils.set_random_seed(int(seed[0])) if seed else None
    model = keras.Sequential(
        [
            keras.Input((12, 3)),
            layers.Conv1D(5, 3, activation="relu", name="front"),
            layers.BatchNormalization(),
            layers.Dropout(0.2),
            layers.LSTM(width, name="memory"),
            layers.Dense(1, name="head"),
        ]
    )
    model.compile("adam", "mse")
    model.fit(x, y, batch_size=8, epochs=2, verbose=0)
    weights = model.get_weights()

print("weights", hashlib.sha256(b"".join(each.tobytes() for each in weights)).hexdigest())
