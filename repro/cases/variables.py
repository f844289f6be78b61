"""Which environment variables are secret, and which change what the GPU does."""

import re
from collections.abc import Mapping

HIDDEN = "hidden"  # what stands for a secret's value in all that is stored or shown
_SECRET_NAME = re.compile(
    r"PASSWORD|PASSWD|PASSPHRASE|SECRET|CREDENTIAL|APIKEY"
    r"|(?:^|_)(?:PASS|PWD|PW|TOKEN|KEY|AUTH|COOKIE|DSN|PAT|CREDS)\d*(?:_|$)",
    re.IGNORECASE,
)
_URL_WITH_PASSWORD = re.compile(r"://[^/@\s]*:[^/@\s]+@")
_CHANGES_BEHAVIOUR = re.compile(
    r"NVIDIA_TF32_OVERRIDE|XLA_FLAGS|LD_PRELOAD|LD_LIBRARY_PATH|(?:PYTORCH|CUBLAS|CUBLASLT)_\w+"
    r"|CUDA_(?:LAUNCH_BLOCKING|MODULE_\w+|FORCE_\w+|DISABLE_\w+|DEVICE_MAX_\w+|MANAGED_\w+|AUTO_BOOST)"
    r"|CUDNN_(?!LOG|VERSION|PATH|HOME|ROOT|INCLUDE)\w+|TORCH_(?:ALLOW|CUDNN|BLAS|CUBLAS)_\w+"
    r"|TF_(?:CUDNN|CUDA|GPU|XLA|ENABLE|DISABLE|DETERMINISTIC|FORCE|USE)_\w+"
)


def is_secret(name: str, value: str) -> bool:
    named = name != "PWD" and _SECRET_NAME.search(name)  # by itself, that is the shell's folder
    return bool(named or _URL_WITH_PASSWORD.search(value))


def secrets_in(env: Mapping[str, str]) -> list[str]:
    return [value for name, value in env.items() if value != HIDDEN and is_secret(name, value)]


def hidden(env: Mapping[str, str]) -> dict[str, str]:
    return {name: HIDDEN if is_secret(name, value) else value for name, value in env.items()}


def revealed(env: Mapping[str, str], outer: Mapping[str, str]) -> dict[str, str]:
    """A case read back from a run has lost its secrets, and takes them from `outer` if it can."""
    return {k: outer.get(k, v) if v == HIDDEN and is_secret(k, v) else v for k, v in env.items()}


def decides_what_loads(name: str) -> bool:
    return name.endswith(("PATH", "PRELOAD"))


def changes_behaviour(name: str) -> bool:
    """Of CUDA, cuDNN, cuBLAS or a framework."""
    return bool(_CHANGES_BEHAVIOUR.fullmatch(name))
