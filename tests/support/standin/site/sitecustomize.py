"""On the PYTHONPATH, this puts the stand-in under a CUDA build as it is imported."""

import importlib
import importlib.util
import json
import os
import runpy
import sys
from pathlib import Path

SHIMS = Path(os.environ.get("STANDIN_SHIMS", ""), Path(sys.prefix).name, "shims.json")


class Finder:
    def find_spec(self, name, path, target=None):
        if name not in ("tensorflow", "torch"):
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)
        if spec:
            execute = spec.loader.exec_module

            def execute_over_the_standin(module):
                on_path = runpy.run_path(str(Path(__file__).parents[1] / "__init__.py"))["on_path"]
                libraries = on_path(json.loads(SHIMS.read_text()), SHIMS.parents[1], sys.path)
                importlib.import_module("standin.cudnn").install(libraries)
                execute(module)
                if os.environ.get("STANDIN_WRONG") != "everything":
                    importlib.import_module(f"standin.{name}_kernels")

            spec.loader.exec_module = execute_over_the_standin
        return spec


if SHIMS.exists():
    sys.meta_path.insert(0, Finder())
