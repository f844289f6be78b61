"""The worker keeps to Python 3.7. The tox environments for old stacks test the rest of it."""

import subprocess
from pathlib import Path

import pytest

from tests.support.project import ROOT

OLD = sorted(Path.home().glob(".pyenv/versions/3.[78].*/bin/python"))


@pytest.mark.skipif(not OLD, reason="pyenv has no Python 3.7 or 3.8")
def test_the_parts_that_need_no_framework_load():
    modules = ["job", "protocol", "frameworks.builder", "watch.tell", "watch.imports"]
    code = "; ".join(f"import repro.worker.{module}" for module in modules)
    subprocess.run([OLD[0], "-B", "-c", code], cwd=ROOT, check=True)
