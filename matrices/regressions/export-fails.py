"""torch.export of a bare recurrent module raises an error."""

import torch
import torch.nn.utils.prune

nn, R = torch.nn, torch.nn.utils.rnn
torch.manual_seed(0)
flat = lambda v: sum(map(flat, v), []) if isinstance(v, (list, tuple)) else [] if v is None else [v]


def same(got, wanted):
    assert [a.shape for a in flat(got)] == [b.shape for b in flat(wanted)], "the shapes differ"
    pairs = zip(*([t.detach().cpu().double() for t in flat(v)] for v in (got, wanted)))
    off = torch.stack([(a - b).abs().max() / b.abs().max().clamp(min=1) for a, b in pairs]).max()
    assert off < 0.0001, f"off by {off:.2g}"


x = torch.randn(5, 3, 4)


def make(seed=1):
    torch.manual_seed(seed)
    layer = nn.LSTM(4, 3)
    return layer


layer = make()
run = torch.export.export(layer, (x,)).module()
for given in ((x,),):
    same(run(*given), make()(*given))
