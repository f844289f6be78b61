"""One folder a framework. Nothing outside it may branch on that framework's name."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, cast

from .tensorflow.traits import TENSORFLOW
from .torch.traits import TORCH

if TYPE_CHECKING:
    from .interface import Backend

TRAITS = {"tensorflow": TENSORFLOW, "torch": TORCH}


def load_backend(framework: str) -> Backend:
    """This imports the framework itself."""
    return cast("Backend", importlib.import_module(f".{framework}.backend", __package__))
