"""Jobs as a worker gets them, for tests that call its code directly."""

import json
import tempfile
from pathlib import Path

import tomli_w

from repro.cases.matrix import load_matrix
from repro.runner.launcher import worker_job


def case(models=None, tier="cpu", **settings):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "m.toml")
        path.write_text(tomli_w.dumps({"cases": [settings], "models": models or {}}))
        return load_matrix(str(path), [tier])[0]


def job(**settings):
    return json.loads(json.dumps(worker_job(case(**settings))))
