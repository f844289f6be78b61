"""On a GPU, a weight that a parametrization leaves transposed cannot be flattened."""

import torch
import torch.nn.utils.prune

nn, R = torch.nn, torch.nn.utils.rnn
torch.manual_seed(0)
torch.backends.cudnn.allow_tf32 = False
flat = lambda v: sum(map(flat, v), []) if isinstance(v, (list, tuple)) else [] if v is None else [v]


def same(got, wanted):
    assert [a.shape for a in flat(got)] == [b.shape for b in flat(wanted)], "the shapes differ"
    pairs = zip(*([t.detach().cpu().double() for t in flat(v)] for v in (got, wanted)))
    off = torch.stack([(a - b).abs().max() / b.abs().max().clamp(min=1) for a, b in pairs]).max()
    assert off < 0.0001, f"off by {off:.2g}"


each = lambda f, v: v if v is None else tuple(map(f, v)) if isinstance(v, tuple) else f(v)
x = torch.randn(5, 3, 4, device="cuda")
state = None


def make(seed=1):
    torch.manual_seed(seed)
    layer = nn.RNN(4, 3, device="cuda")
    nn.utils.parametrizations.orthogonal(layer, "weight_ih_l0")
    return layer


layer = make()
first, *others = flat(layer(x, state))
same(
    layer(x.narrow(1, 1, 1), each(lambda t: t.narrow(1, 1, 1).contiguous(), state)),
    [first.narrow(1, 1, 1), *(t.narrow(1, 1, 1) for t in others)],
)
