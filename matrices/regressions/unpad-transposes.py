"""unpad_sequence transposes the caller's tensor in place."""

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


each = lambda f, v: v if v is None else tuple(map(f, v)) if isinstance(v, tuple) else f(v)
x = torch.randn(5, 3, 4)
state = None


def make(seed=1):
    torch.manual_seed(seed)
    layer = nn.LSTM(4, 3)
    return layer


layer, lengths, given = make(), torch.tensor([5, 3, 1]), x.clone()
rows = [t[:n] for t, n in zip(x.unbind(1), lengths)]
alone = [
    layer(t.unsqueeze(1), each(lambda s: s[:, i : i + 1].contiguous(), state))
    for i, t in enumerate(rows)
]
outputs = [result[0].squeeze(1) for result in alone]
output, last = layer(R.pack_padded_sequence(x, lengths), state)
same(
    [last, x], [[torch.cat(kind, 1) for kind in zip(*(flat(result[1]) for result in alone))], given]
)
padded, told = R.pad_packed_sequence(output)
padded = padded.detach()
before = padded.clone()
same(R.unpad_sequence(padded, told, False), outputs)
same(padded, before)
