"""What this build says of itself. Importing it may fail, which is a finding."""

from __future__ import annotations

import torch

from ...protocol import Surveyed


def describe_build(facts: Surveyed) -> None:
    flags = getattr(torch._C, "_cuda_getArchFlags", lambda: None)()
    facts.version, facts.architectures = str(torch.__version__), (flags or "").split()
    facts.cuda_build, facts.cuda = bool(torch.version.cuda), torch.version.cuda


def load_cudnn(facts: Surveyed) -> None:
    try:
        facts.cudnn_number = torch.backends.cudnn.version()
    except RuntimeError as error:
        facts.cudnn_error = str(error)
