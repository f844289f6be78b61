"""Parts of the traits of each framework that is Keras."""

LACKS = {
    "num_layers": "Keras cannot fuse several layers into one call",
    "projection": "Keras has no LSTM with projections",
    "batch_first": "Keras 3 always takes the batch first",
    "autocast": "Keras has one kind of mixed precision, and no autocast setting",
    "arrays of changing length": "Keras takes arrays of one length only",
}
LACKS_IN_CUDNN = {
    **dict.fromkeys(
        ["type=rnn", "relu with gates"],
        "Keras has no cuDNN path for a simple RNN or a relu activation",
    ),
    "recurrent_dropout": "Keras has no cuDNN path for recurrent dropout",
    "bias": "Keras has no cuDNN path for a layer without a bias",
    "reset_after": "Keras has no cuDNN path for a GRU that resets before its kernel",
}
NO_MASK = "keras.layers.Embedding(..., mask_zero=False)  # and no Masking; mask the loss instead"
FLOAT32 = 'keras.mixed_precision.set_global_policy("float32")'
