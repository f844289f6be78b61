"""The gate beside a simple model of the truth, after any sequence of an operator's moves."""

import dataclasses
import itertools
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec.structs import replace

from repro.analysis import evidence, gate
from repro.analysis.rates import steps_needed
from repro.analysis.target import Target
from repro.records.journal import Stack
from repro.store.prune import prune_logs
from tests.support.jobs import case
from tests.support.runs import CRASH, attempt, write_run

BOUND, STEPS, HOUR = 50, 100, 3600
MODEL = case(model="stacked", framework="torch", tier="gpu")
PROGRAM = case(name="program", command=["train"], tier="gpu")
# Two of them have one file name.
MATRICES = {"m.toml": ["a", "b"], "team/m.toml": ["c", "d"], "watch": ["program"]}
NAMES = [name for names in MATRICES.values() for name in names]
MACHINES = st.sampled_from(["one", "one", "two"])
MATRIX = st.sampled_from(["m.toml", *MATRICES])
RARELY = st.sampled_from([False, False, False, True])
TRIALS = [{"variables": ("CUDA_LAUNCH_BLOCKING=1",)}, {"replaced": "nvidia-cudnn-cu12==9.1"}]


class Fact(NamedTuple):
    """What really happened in one attempt."""

    work: tuple  # a case's name, how often it has been edited, and its tier
    driver: int | None
    trial: dict
    steps: int  # that were checked
    failed: bool


class Operator(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.top, self.numbers, self.now = Path(tempfile.mkdtemp()), itertools.count(1), 1.7e9
        self.drivers, self.edits = {"one": 1, "two": 1}, dict.fromkeys(NAMES, 0)
        self.facts, self.folders = [], []
        self.seen = {}  # each machine's driver, when it last tried to run
        self.asked = {}  # by machine, matrix and tier: its works, and when it last ran
        self.owed = set()  # those of them whose last run was refused
        self.cut = set()  # the drivers, by machine, under which a journal lost its end
        self.empty = set()

    def teardown(self):
        shutil.rmtree(self.top)

    def has_earned_a_go(self, bound):
        if self.owed or self.empty or self.cut & set(self.seen.items()):
            return False
        for (machine, _, tier), (works, when) in self.asked.items():
            for work in works:
                driver = self.seen[machine] if tier == "gpu" else None
                own = [fact for fact in self.facts if (fact.work, fact.driver) == (work, driver)]
                plain = [fact for fact in own if not fact.trial]
                if not plain or self.now - when > 36 * HOUR:
                    return False
                if any(fact.failed and "replaced" not in fact.trial for fact in own):
                    return False
                if bound and sum(fact.steps for fact in plain) < steps_needed(bound):
                    return False
        return True

    def decide(self, bound=None):
        found = evidence.Evidence(sorted(self.top.iterdir()))
        return gate.decide(found, Target(bound=bound), self.now).exit_code

    def case(self, name, tier, checked=True):
        if name == "program":
            return PROGRAM
        seed = 100 * NAMES.index(name) + self.edits[name]
        job = dataclasses.replace(MODEL.job, seed=seed, check=checked, tier=tier)
        return replace(MODEL, id=f"{name}-{tier}", name=name, tier=tier, job=job)

    def write(self, machine, matrix, tier="gpu", *, only=None, crash=False, trial=None, **how):
        tier, trial, checked = (
            "gpu" if matrix == "watch" else tier,
            trial or {},
            how.pop("checked", 1),
        )
        driver, made = self.drivers[machine] if tier == "gpu" else None, []
        cases = [self.case(name, tier, bool(checked)) for name in MATRICES[matrix]]
        for each in cases[:only]:
            stack = Stack(host=self.hosts[machine], framework="torch 2", variables=())
            stack = replace(stack, gpu=driver and "T4", driver=driver and str(driver), **trial)
            if each is PROGRAM:
                stack = replace(
                    stack, program=str(self.edits["program"]), code=str(self.edits["program"])
                )
            failed = crash and not made
            made.append(
                attempt(
                    each.id, stack=stack, steps=STEPS, loaded=stack.pins, **CRASH if failed else {}
                )
            )
            steps = STEPS * (checked or each is PROGRAM)
            self.facts.append(
                Fact((each.name, self.edits[each.name], tier), driver, trial, steps, failed)
            )
        works = [(name, self.edits[name], tier) for name in MATRICES[matrix]]
        self.asked[machine, matrix, tier] = works, self.now
        self.owed.discard((machine, matrix, tier))
        how |= {
            "others": cases[len(made) :],
            "case_count": len(made) if "shard" in how else len(cases),
        }
        self.folders.append(self.journal(machine, matrix, tier, cases[:only], made, **how))
        return self.folders[-1]

    def journal(self, machine, matrix, tier, cases, made, **header):
        self.now += 1
        self.seen[machine] = self.drivers[machine]
        self.empty.discard(machine)
        header |= {"matrix": matrix, "path": None if matrix == "watch" else f"/{matrix}"}
        header |= {"machine": self.hosts[machine], "driver": str(self.seen[machine])}
        return write_run(self.top / machine, cases, made, self.now, tiers=[tier], **header)

    @initialize(one_name=RARELY, matrix=MATRIX, only=st.sampled_from([None, None, 1]))
    def first_night(self, one_name, matrix, only):
        self.hosts = {"one": "one", "two": "one" if one_name else "two"}
        self.write("one", matrix, only=only)

    @rule(machine=MACHINES, matrix=MATRIX, cpu=RARELY, crash=RARELY, unchecked=RARELY)
    def run(self, machine, matrix, cpu, crash, unchecked):
        self.write(machine, matrix, "cpu" if cpu else "gpu", crash=crash, checked=not unchecked)

    @rule(data=st.data(), how=st.sampled_from(["whole", "subset", "shard"]), crash=RARELY)
    def run_again(self, data, how, crash):
        shard = {"shard": (1, 2), "label": str(next(self.numbers))} if how == "shard" else {}
        part = data.draw(st.sampled_from(sorted(self.asked)))
        self.write(*part, only=None if how == "whole" else 1, crash=crash, **shard)

    @rule(data=st.data(), trial=st.sampled_from(TRIALS), crash=RARELY)
    def make_a_trial(self, data, trial, crash):
        self.write(*data.draw(st.sampled_from(sorted(self.asked))), trial=trial, crash=crash)

    @rule(machine=MACHINES, driver=st.integers(1, 2))
    def upgrade_or_roll_back(self, machine, driver):
        self.drivers[machine] = driver

    @rule(machine=MACHINES, matrix=st.sampled_from(["m.toml", "team/m.toml"]))
    def be_refused_and_use_the_cpu(self, machine, matrix):
        self.journal(machine, matrix, "gpu", [], [], stopped="the driver does not answer")
        self.owed.add((machine, matrix, "gpu"))
        self.write(machine, matrix, "cpu")

    @rule(data=st.data(), runs=st.integers(0, 2))
    def edit(self, data, runs):
        part = data.draw(st.sampled_from(sorted(self.asked)))
        for _ in range(runs):
            self.write(*part)
        self.edits[data.draw(st.sampled_from(MATRICES[part[1]]))] += 1
        self.write(*part, checked=data.draw(st.booleans()))

    @rule(data=st.data())
    def copy_a_run(self, data):
        source, before = data.draw(st.sampled_from(self.folders)), self.decide(BOUND)
        shutil.copytree(source, source.parent / "backup" / f"copy-{next(self.numbers)}")
        assert self.decide(BOUND) == before

    @rule(data=st.data(), lines=st.sampled_from([2, 3]))
    def kill_or_copy_in_part(self, data, lines):
        """The night that crashed keeps its plan, and perhaps the start of its first attempt."""
        machine, matrix, _ = data.draw(st.sampled_from(sorted(self.asked)))
        folder = self.write(machine, matrix, crash=True)
        del self.facts[-len(MATRICES[matrix]) :]
        shutil.rmtree(folder / "logs")
        kept = (folder / "journal.jsonl").read_bytes().splitlines(keepends=True)[:lines]
        (folder / "journal.jsonl").write_bytes(b"".join(kept))
        self.cut.add((machine, self.drivers[machine]))
        self.write(machine, matrix)

    @precondition(lambda self: not (self.top / "two").exists())
    @rule()
    def add_a_machine_that_never_reports(self):
        (self.top / "two").mkdir()
        self.empty.add("two")

    @rule()
    def wait_a_day(self):
        self.now += 24 * HOUR

    @rule(keep=st.integers(0, 2))
    def prune(self, keep):
        before = self.decide()
        prune_logs(self.top, keep)
        assert self.decide() == before

    @rule()
    def mend_everything(self):
        """No state of things is beyond repair."""
        self.drivers = dict.fromkeys(self.drivers, 10 + next(self.numbers))
        self.edits = {name: count + 1 for name, count in self.edits.items()}
        parts = {*self.asked, *self.owed, *((name, "m.toml", "gpu") for name in self.empty)}
        for part in sorted(parts):
            self.write(*part)
        assert self.has_earned_a_go(None)
        assert self.decide() == 0

    @invariant()
    def every_go_was_earned(self):
        for bound in (None, BOUND):
            assert self.has_earned_a_go(bound) or self.decide(bound) != 0, "a go was not earned"


def explore(examples):
    how = settings(
        max_examples=examples,
        stateful_step_count=8,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Operator, settings=how)


def test_it_sees_no_go_that_was_not_earned():
    explore(60)
