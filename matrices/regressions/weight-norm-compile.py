"""A float16 cell with weight_norm cannot be compiled."""

import torch
import torch.nn.utils.prune

nn, R = torch.nn, torch.nn.utils.rnn
torch.manual_seed(0)
flat = lambda v: sum(map(flat, v), []) if isinstance(v, (list, tuple)) else [] if v is None else [v]


def same(got, wanted):
    assert [a.shape for a in flat(got)] == [b.shape for b in flat(wanted)], "the shapes differ"
    pairs = zip(*([t.detach().cpu().double() for t in flat(v)] for v in (got, wanted)))
    off = torch.stack([(a - b).abs().max() / b.abs().max().clamp(min=1) for a, b in pairs]).max()
    assert off < 0.05, f"off by {off:.2g}"


x = torch.randn(3, 4, dtype=torch.float16)


def make(seed=1):
    torch.manual_seed(seed)
    layer = nn.LSTMCell(4, 3, dtype=torch.float16)
    nn.utils.parametrizations.weight_norm(layer, "weight_hh")
    return layer


layer = make()
run = torch._dynamo.reset() or torch.compile(layer, backend="aot_eager")
for given in (x,), (torch.randn(4, 4, dtype=torch.float16),):
    same(run(*given), make()(*given))
