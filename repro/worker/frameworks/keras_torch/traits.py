from dataclasses import replace

from ..keras import shared_traits
from ..torch.traits import TRAITS as TORCH

TRAITS = replace(
    TORCH,
    title="Keras on PyTorch",
    lacks={**shared_traits.LACKS, "memory_growth": TORCH.lacks["memory_growth"]},
    lacks_in_cudnn={
        **shared_traits.LACKS_IN_CUDNN,
        "mask": "Keras on torch has no cuDNN path for a mask",
    },
    by_default=False,
    also_needs={"keras": ">=3"},
    # As it is imported, Keras asks for a GPU. Asked through NVML, that does not rule out forking.
    variables={"KERAS_BACKEND": "torch", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"},
    uses_keras=True,
    lines={
        **TORCH.lines,
        "cudnn": ["keras.layers.LSTM(..., use_cudnn=False)  # and GRU"],
        "precision": ["torch.backends.cudnn.allow_tf32 = False", shared_traits.FLOAT32],
        "mask": [shared_traits.NO_MASK],
    },
    reserves_in_inference=True,  # the proof needs a graph, and so cuDNN is told that it trains
)
