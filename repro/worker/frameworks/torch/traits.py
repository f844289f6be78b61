from ..traits import Traits

TORCH = Traits(
    lacks={
        "memory growth": "torch has no memory growth setting",
        "empty row": "torch cannot pack an empty sequence",
        "left padding": "torch cannot pack sequences that are padded on the left",
        "recurrent dropout": "torch has no recurrent dropout",
        "relu with gates": "torch has no relu LSTM or GRU",
    },
    title="PyTorch",
    describes_itself=("-Wignore", "-m", "torch.utils.collect_env"),
    workspace=(5, 14),
    copies_in_backward=True,
)
