"""`python start.py MODULE ARGUMENT...` calls a module of the worker in any interpreter.

The worker's folder is loaded as a package of its own. Putting its parent on `sys.path` instead
would show this interpreter the packages of another.
"""

import faulthandler
import importlib
import os
import sys
import types

if __name__ == "__main__":
    faulthandler.enable()
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != folder]
    package = sys.modules["repro_worker"] = types.ModuleType("repro_worker")
    package.__path__ = [os.path.dirname(folder)]
    importlib.import_module("repro_worker." + sys.argv[1]).main(*sys.argv[2:])
