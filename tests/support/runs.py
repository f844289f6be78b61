"""Journals written directly, for the tests of what reads them."""

import itertools

import msgspec

from repro.records.journal import Attempt, Closed, Ended, Opened, Planned, Stack, Started

_numbers, _nights = itertools.count(1), itertools.count(1)
CRASH = {"outcome": "crashed", "cause": "launch-failure", "ending": "SIGABRT", "phase": "training"}


def attempt(case="job", driver="550.54", **fields):
    name = f"attempt-{next(_numbers)}"
    stack = Stack(host="gpu-box", gpu="GTX 1050", driver=driver)
    defaults = {"outcome": "passed", "ending": "exit 0", "phase": "exit", "stack": stack}
    defaults["confirmed_steps"] = fields.get("steps", 0)
    return Attempt(id=name, case=case, log=f"logs/{name}.log", **defaults | fields)


def write_run(results, cases, attempts, started=None, logs=True, **header):
    started = started or 1.6e9 + 86_400 * next(_nights)
    folder = results / f"run-{started:.0f}"
    (folder / "logs").mkdir(parents=True)
    others, stopped = header.pop("others", []), header.pop("stopped", None)
    header = {"version": 1, "started": started, "matrix": "m", "digest": "d"} | header
    records = [Opened(**header), Planned(cases, others=others)]
    for each in attempts:
        records += [Started(msgspec.structs.replace(each, outcome="lost", samples=[])), Ended(each)]
        if logs:
            (folder / each.log).write_text("output")
    lines = msgspec.json.Encoder().encode_lines([*records, Closed(started + 1, stopped)])
    (folder / "journal.jsonl").write_bytes(lines)
    return folder
