"""A user's torch program. Arguments: how it dies, and in which step."""

import os
import signal
import sys

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.LSTM(5, 12, num_layers=2, bidirectional=True, batch_first=True, dropout=0.2)
        self.second = nn.GRU(24, 7)

    def forward(self, x):
        x = self.first(x)[0].transpose(0, 1)
        packed = pack_padded_sequence(x, torch.arange(len(x), len(x) - x.shape[1], -1))
        return self.second(packed)[1]


torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
net = Net().to(device)
optimizer = torch.optim.Adam(net.parameters())
batches = DataLoader(TensorDataset(torch.randn(18, 11, 5)), 3, shuffle=True, num_workers=1)
for step, (x,) in enumerate(batches):
    if sys.argv[2:] == [str(step)]:
        net.first(torch.zeros(2, 40, 5, device=device))
        os.kill(os.getpid(), getattr(signal, sys.argv[1]))
    optimizer.zero_grad()
    loss = net(x.to(device)).pow(2).mean()
    loss.backward()
    optimizer.step()
    print("loss", loss.item().hex())
with torch.no_grad():
    net.eval().first(x[:1].to(device))
