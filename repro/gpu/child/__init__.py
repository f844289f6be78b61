"""All calls to NVML and the CUDA driver, in a process of their own because any can hang."""

import sys

from repro.common.paths import PACKAGE

# By path, since pytest may have found this package through settings that a child lacks.
_START = "import sys; sys.path.append(sys.argv[1]); import repro.gpu.child.main"
COMMAND = [sys.executable, "-P", "-c", _START, str(PACKAGE.parent)]
