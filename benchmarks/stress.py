"""500 attempts with random faults under `-n 2`: `python -m benchmarks.stress`.

Each must be journaled exactly once, with the right outcome, and no process may be left.
"""

import json
import random
from collections import Counter

from benchmarks.common import project, timed
from tests.support.faults import FAULTS
from tests.support.project import TINY, faulty, planted

draw = random.Random(0)
cases, expected = [], {}
for number in range(500):
    fault = draw.choice(list(FAULTS))
    settings = {"name": f"n{number}"} | ({"stall_timeout": 1} if FAULTS[fault][0] == "hung" else {})
    model = TINY | {"env": planted(*FAULTS), "seed": list(FAULTS).index(fault), "check": False}
    cases.append(model | settings if number % 2 else faulty(fault, **settings))
    expected[f"n{number}"] = FAULTS[fault]

with project() as folder:
    folder.matrix(*cases)
    seconds = timed(lambda: folder.run("-n", 2, "-q", "--tb=no", code=1))
    (journal,) = folder.folder.glob("results/*/journal.jsonl")
    kinds = Counter(json.loads(line)["type"] for line in journal.read_text().splitlines())
    attempts = folder.attempts()
    got = {a["case"].partition("-")[0]: (a["outcome"], a["ending"]) for a in attempts}
    wrong = {
        name: (got.get(name), right) for name, right in expected.items() if got.get(name) != right
    }
    assert not wrong, wrong
    assert kinds["started"] == kinds["ended"] == len(attempts) == 500, kinds
    assert not folder.processes()
print(f"500 attempts, each journaled once with the right outcome, in {seconds:.0f} s")
