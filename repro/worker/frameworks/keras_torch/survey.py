"""CUDA and cuDNN are torch's. Importing Keras may fail, which is a finding."""

from ..keras.train import keras
from ..torch.survey import describe_build, load_cudnn

__all__ = ["describe_build", "keras", "load_cudnn"]
