"""`python -m tests.support.standin COMMAND...` runs it over the stand-in, for this Python."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import standin

with tempfile.TemporaryDirectory() as name:
    folder, cards = Path(name), Path(name, "cards")
    cards.mkdir()
    standin.build_driver(folder)
    standin.build_shims(folder, sys.executable)
    env = os.environ | standin.variables(folder, cards) | {"REPRO_LEASE_DIR": name}
    standin.use_cuda_builds(env, cards)
    sys.exit(subprocess.run(sys.argv[1:], env=env).returncode)
