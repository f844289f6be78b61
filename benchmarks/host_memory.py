"""The host memory of the largest check: `python -m benchmarks.host_memory`.

That is `embedding-5521` at batch 128, which needs a large card. So it runs on the CPU at two short
lengths, and only NumPy's arrays are counted: on a GPU, the framework's tensors are on the card.
The peak grows in a straight line with the length.
"""

import tracemalloc

from repro.worker.check import layers, problems, subject
from tests.support.worker import job, trainer

FULL, LENGTHS = 5521, (400, 800)
subject.Subject._broke = lambda *_: None
result = subject.Subject.result
subject.Subject.result = lambda *given: result(*given).copy()  # as from a card
problems._MOST_VALUES = 0  # as few distinct rows as at the full length
# As if the card's errors were above the floor, so that the rounded references are needed too.
subject.BOUNDS = {kind: {"float32": (1e-9, 1)} for kind in ("output", "gradient")}

peaks = []
for length in LENGTHS:
    made = trainer(job(model="embedding-5521", framework="torch", seq_length=length))
    tracemalloc.start()
    layers.check_layers(made)
    peaks.append(tracemalloc.get_traced_memory()[1] / 1e9)
    tracemalloc.stop()
    print(f"length {length}: {peaks[-1]:.2f} GB")
slope = (peaks[1] - peaks[0]) / (LENGTHS[1] - LENGTHS[0])
print(f"length {FULL:,}: {peaks[1] + slope * (FULL - LENGTHS[1]):.1f} GB")
