"""What a cached switch of release adds to a run: `python -m benchmarks.switch [PIN]`."""

import statistics
import sys

from benchmarks.common import project, timed
from tests.support.project import python

if __name__ == "__main__":
    pin = sys.argv[1] if sys.argv[1:] else "six==1.15.0"
    with project() as folder:
        del folder.env["PIP_NO_INDEX"]
        folder.matrix(python("job", "pass"))
        folder.run(f"--with={pin}")
        plain, switched = (
            statistics.median(timed(lambda o=options: folder.run(*o)) for _ in range(7))
            for options in ([], [f"--with={pin}"])
        )
    print(f"{switched:.2f} s against {plain:.2f} s without it: {switched / plain:.2f}x")
