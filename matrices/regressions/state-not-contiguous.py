"""On a GPU, a recurrent module refuses a state that is not contiguous, which the CPU takes."""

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


x = torch.randn(5, 3, 4, device="cuda")
state = (
    torch.randn(1, 3, 3, 2, device="cuda")[..., 1],
    torch.randn(1, 3, 3, 2, device="cuda")[..., 1],
)


def make(seed=1):
    torch.manual_seed(seed)
    layer = nn.LSTM(4, 3, device="cuda")
    return layer


layer, given = make().train(), [t.clone() for t in flat([x, state])]
before, optimizer = (
    [w.detach().clone() for w in layer.parameters()],
    torch.optim.SGD(layer.parameters(), 0.1),
)
for _ in range(2):
    result = layer(x, state)
    optimizer.zero_grad()
    sum((t.float() - 1).square().mean() for t in flat(result)).backward()
    optimizer.step()
assert all(w.grad is not None and w.isfinite().all() for w in layer.parameters()), (
    "a weight has no gradient, or is not finite"
)
assert not all(map(torch.equal, before, layer.parameters())), "no weight has moved"
same([x, state], given)
