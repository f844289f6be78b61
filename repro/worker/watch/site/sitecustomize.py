"""First on a program's PYTHONPATH: start the hooks, and then the user's own sitecustomize.

Every Python that the program starts runs this, so even Python 2 must be able to read it.
"""

import importlib
import os
import sys
import types

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _here]

if sys.version_info >= (3, 7):  # noqa: UP036
    _package = sys.modules["repro_worker"] = types.ModuleType("repro_worker")
    _package.__path__ = [os.path.dirname(os.path.dirname(_here))]
    if "REPRO_UNWATCHED" not in os.environ:
        importlib.import_module("repro_worker.watch.imports").install()
    if "REPRO_REPLACED" in os.environ:
        importlib.import_module("repro_worker.replaced").install()

_this = sys.modules.pop("sitecustomize")
try:
    importlib.import_module("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this)  # the import system looks for it on return
