"""On a GPU, a layer with an orthogonal weight cannot run under autocast."""

import torch

layer = torch.nn.LSTM(4, 3, device="cuda")
torch.nn.utils.parametrizations.orthogonal(layer, "weight_hh_l0")
with torch.autocast("cuda", torch.bfloat16):
    layer(torch.randn(5, 3, 4, device="cuda"))
