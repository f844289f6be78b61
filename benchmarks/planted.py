"""The smallest error that the check always catches: `python -m benchmarks.planted [COUNT]`.

One random row of torch's LSTM is too large or too small by a random share, in its results or in
the gradients that enter it, at every call or at one random step.
"""

import contextlib
import io
import itertools
import sys

import numpy as np
import pytest

from tests.support.jobs import job
from tests.support.worker import broken
from tests.support.wrong import plant

ROWS, STEPS, COUNT = 16, 40, int(sys.argv[1]) if sys.argv[1:] else 40
SIZES = {"batch_size": ROWS, "units": 16, "seq_length": 12, "steps": STEPS, "validation_steps": 0}
random = np.random.RandomState(0)


def is_caught(precision, backward, always, size):
    row, step, sign = random.randint(ROWS), random.randint(1, STEPS + 1), random.choice([-1, 1])

    def fault(call, rows, length):
        factor = 1 + sign * size * (rows == row) * (always or call == step)
        return (1 if backward else factor), factor

    axes = {"precision": precision, "seed": random.randint(2**31)}
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()):
        plant(patch.setattr, "torch", fault)
        return bool(broken(job(model="rmsprop-120", framework="torch", **SIZES, **axes)))


for kind in itertools.product(["float32", "float16", "bfloat16"], [False, True], [True, False]):
    sizes = np.sort(10 ** random.uniform(-5 if kind[0] == "float32" else -2.5, 1.5, COUNT))
    missed = max((size for size in sizes if not is_caught(*kind, size)), default=0)
    least = min(sizes[sizes > missed], default=np.inf)
    name = f"{kind[0]}, {'backward' if kind[1] else 'forward'}, {'always' if kind[2] else 'once'}"
    print(f"{name}: caught all from {least:.2g} up; the largest miss was {missed:.2g}", flush=True)
