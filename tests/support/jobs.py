"""Cases as a matrix gives them, and jobs as a worker gets them."""

import tempfile
from pathlib import Path

import tomli_w
from msgspec.structs import replace

from repro.cases.matrix import load_matrix


def case(models=None, tier="cpu", **settings):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "m.toml")
        path.write_text(tomli_w.dumps({"cases": [settings], "models": models or {}}))
        return load_matrix(str(path), [tier])[0]


def job(**settings):
    return case(**settings).job


def command(name, script, folder="/", **settings):
    made = case(name=name, command=["sh", "-c", script], **settings)
    return replace(made, job=replace(made.job, folder=str(folder)))
