from .. import Traits

TRAITS = Traits(
    title="PyTorch",
    package="torch",
    lacks={
        "memory_growth": "torch has no memory growth setting",
        "mask=empty-row": "torch cannot pack an empty sequence",
        "mask=left": "torch cannot pack sequences that are padded on the left",
        "recurrent_dropout": "torch has no recurrent dropout",
        "reset_after": "torch has no GRU that resets before its kernel",
        "go_backwards": "torch has no layer that reads only backwards",
        "relu with gates": "torch has no relu LSTM or GRU",
        "law=unrolled": "torch has no unrolled layer",
        "law=backwards": "torch has no layer that reads only backwards",
    },
    lines={
        "cudnn": ["torch.backends.cudnn.enabled = False"],
        "precision": [
            "torch.backends.cudnn.allow_tf32 = False  # and float32 weights, with no autocast"
        ],
        "mask": ["output, _ = rnn(padded)  # not packed; mask the loss instead"],
        "memory_fraction": ["torch.cuda.set_per_process_memory_fraction({value})"],
        "deterministic": [
            'os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"',
            "torch.backends.cudnn.deterministic = True",
            "torch.use_deterministic_algorithms(True)",
        ],
    },
    describes_itself=("-Wignore", "-m", "torch.utils.collect_env"),
    workspace=(5, 14),
    copies_in_backward=True,
)
