"""The rule of evidence, held against real runs of real commands under any order of mishaps."""

import errno
import shutil
import tempfile
import time
from pathlib import Path
from unittest import mock

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from repro.analysis.compare import compare, last_good
from repro.analysis.evidence import Evidence
from repro.analysis.latest import pooled
from repro.analysis.verdict import verdict
from repro.common.errors import InputError, ReproError
from repro.records.journal import Opened
from repro.runner.recorder import Audience
from repro.runner.run import OpenRun, record_refusal
from repro.runner.settings import Request, RunnerSettings
from repro.store.finding import find_runs, load_latest
from repro.store.journal import Journal
from repro.store.prune import prune_logs
from repro.store.run import load_run
from tests.support.jobs import command

NAMES = ["x", "y"]
# Each writes down what really happened, and under which call of `perform`.
SCRIPT = """
echo "$(cat call) {0} started" >> truth
if [ -e bad-{0} ]; then echo "$(cat call) {0} failed" >> truth; eval "$(cat bad-{0})"; fi
echo "$(cat call) {0} passed" >> truth
"""
FAULTS = ["kill -SEGV $$", "exit 3", "echo CUDA_ERROR_ILLEGAL_ADDRESS; exit 0"]
MISHAPS = st.none() | st.tuples(st.sampled_from(["interrupt", "kill", "disk"]), st.integers(0, 7))


class KilledError(BaseException):
    pass


class Strikes(Audience):
    """Raises at the Nth thing that it is told."""

    def __init__(self, error, after):
        self.error, self.left = error, after

    def started(self, *_):
        self.left -= 1
        if self.left == -1:
            raise self.error

    progressed = ended = started


def filling_up(after):
    write, left = Journal._write, [3 * after]

    def write_until_full(path, offset, data, *, sync):
        left[0] -= 1
        if left[0] >= 0:
            return write(path, offset, data, sync=sync)
        write(path, offset, data[: len(data) // 2], sync=False)
        raise OSError(errno.ENOSPC, "No space left on device")

    return mock.patch.object(Journal, "_write", staticmethod(write_until_full))


class Operator(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.results = self.folder / "results"
        self.results.mkdir()
        (self.folder / "truth").touch()
        self.cases = [command(name, SCRIPT.format(name), self.folder) for name in NAMES]
        self.call = 0
        self.calls = {}  # by run's folder
        self.faults = set()

    def teardown(self):
        shutil.rmtree(self.folder)

    def truth(self, calls, what):
        lines = map(str.split, (self.folder / "truth").read_text().splitlines())
        return {name for call, name, event in lines if int(call) in calls and event == what}

    def perform(self, mishap=None, resume=False, shard=None):
        self.call += 1
        (self.folder / "call").write_text(str(self.call))
        cases = self.cases[shard - 1 :: 2] if shard else self.cases
        header = Opened(
            version=1, started=time.time(), matrix="m", digest="d", shard=shard and (shard, 2)
        )
        kind, after = mishap or (None, 0)
        error = {"interrupt": KeyboardInterrupt, "kill": KilledError}.get(kind)
        begin, run = OpenRun.resume if resume else OpenRun.create, None
        with filling_up(after if kind == "disk" else 10**6):
            try:
                request = Request(header, RunnerSettings(), cases)
                run = begin(self.results, request, ["cpu"], error and Strikes(error, after))
                self.calls.setdefault(run.recorder.journal.folder, set()).add(self.call)
                run.plan(cases)
                for case in cases:
                    with run.lease(case) as placement:
                        run.attempts(case, placement)
            except KeyboardInterrupt:
                closed = run.close("it was interrupted", interrupted=True)
            except KilledError:
                run.recorder.journal._lock.release()
                return
            except ReproError:
                closed = run and run.close()
            else:
                closed = run.close()
        if closed and verdict(closed).exit_code == 0:
            assert self.truth({self.call}, "passed"), "a call that ran nothing was green"

    @rule(name=st.sampled_from(NAMES), fault=st.none() | st.sampled_from(FAULTS))
    def break_or_mend(self, name, fault):
        path = self.folder / f"bad-{name}"
        path.write_text(fault) if fault else path.unlink(missing_ok=True)

    @rule(mishap=MISHAPS, resume=st.booleans(), shard=st.sampled_from([None, None, 1, 2]))
    def run(self, mishap, resume, shard):
        self.perform(mishap, resume, shard)

    @rule(resume=st.booleans())
    def run_on_a_full_disk(self, resume):
        self.perform(("disk", 0), resume)

    @rule(shards=st.sampled_from([(1, 2), (2, 1), (1, 2, 1)]))
    def run_shards(self, shards):
        for shard in shards:
            self.perform(shard=shard)

    @rule()
    def be_refused(self):
        self.call += 1
        header = Opened(version=1, started=time.time(), matrix="m", digest="")
        record_refusal(self.results, header, InputError("a bad matrix"), resuming=False)

    @precondition(lambda self: find_runs(self.results))
    @rule(keep=st.integers(0, 2))
    def prune(self, keep):
        prune_logs(self.results, keep)

    def latest(self):
        try:
            return load_latest(self.results)
        except ReproError:
            return None

    @invariant()
    def green_means_that_every_case_passed_in_that_run(self):
        if (run := self.latest()) and verdict(run).exit_code == 0:
            calls = set().union(*(self.calls[folder] for folder in run.folders))
            assert self.truth(calls, "passed") == set(NAMES)
            assert not self.truth(calls, "failed")
            assert self.call in calls, "an earlier run stood in for the latest"
            assert len(run.folders) <= 2, "an earlier night's shard stood in"

    @invariant()
    def no_recorded_fault_disappears(self):
        runs = [load_run(folders) for folders in find_runs(self.results)]
        now = {(a.id, a.signature) for run in runs for a in run.attempts if a.failed}
        assert self.faults <= now
        self.faults = now
        assert all(Path(a.log).exists() for run in runs for a in run.attempts if a.log)

    @invariant()
    def reports_and_comparisons_keep_the_faults(self):
        if not (run := self.latest()):
            return
        shown = pooled(run, Evidence([self.results]))
        for key, attempts in run.by_key().items():
            assert shown[key].failures >= sum(attempt.failed for attempt in attempts)
        try:
            good = last_good(self.results, run)
        except ReproError:
            return
        assert compare(good, run).regression == (verdict(run).exit_code != 0)


TestOperator = Operator.TestCase
TestOperator.settings = settings(
    max_examples=30,
    stateful_step_count=10,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
