"""The gate against an oracle, after any sequence of an operator's moves."""

import dataclasses
import itertools
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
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

from repro.analysis import evidence, gate, question
from repro.analysis import worth as identity
from repro.analysis.rates import steps_needed
from repro.analysis.worth import worth
from repro.cases.case import Case
from repro.records.journal import Stack
from repro.store import finding
from repro.store.prune import prune_logs
from tests.support.jobs import case
from tests.support.runs import CRASH, attempt, write_run

NOW, BOUND, STEPS = 1.7e9, 50, 100
MACHINES = st.sampled_from(["m1", "m2"])
MODEL = case(model="stacked", framework="torch", tier="gpu", name="model")
JOB, PROGRAM = (case(name=name, command=[name], tier="gpu") for name in ("job", "program"))


class Fact(NamedTuple):
    """What really happened in one attempt."""

    run: int
    matrix: str
    work: tuple  # a case's name, and how often its work has been edited
    machine: str
    driver: int
    steps: int  # that were checked
    failed: bool
    future: bool


def oracle(facts, doubtful, bound):
    codes = {5} if doubtful or not facts or any(fact.future for fact in facts) else {0}
    for _, group in itertools.groupby(sorted(facts, key=place), place):
        own = sorted(group)
        latest = {fact.matrix: fact.run for fact in own}.values()
        has_run = {fact.work[0] for fact in own}
        for work in {f.work for f in facts if f.run in latest and f.work[0] in has_run}:
            same = [f for f in facts if (f.work, f.driver) == (work, own[-1].driver)]
            enough = sum(f.steps for f in same) >= steps_needed(bound) if bound else same
            codes.add(1 if any(fact.failed for fact in same) else 0 if enough else 5)
    return min(codes, key=[1, 5, 0].index)


def place(fact):
    return fact.machine, fact.future


class Operator(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.top = Path(tempfile.mkdtemp())
        self.numbers = itertools.count(1)
        self.drivers, self.edits = {"m1": 1, "m2": 1}, {"model": 0, "job": 0, "program": 0}
        self.progress, self.python, self.clock = None, "python", NOW - 10**6
        self.facts, self.folders, self.damaged, self.sharded = [], {}, set(), set()

    def teardown(self):
        shutil.rmtree(self.top)

    def case(self, name, checked=True):
        if name == "model":
            job = dataclasses.replace(MODEL.job, seed=self.edits[name], check=checked)
            return replace(MODEL, job=job)
        base = JOB if name == "job" else PROGRAM
        arguments = name, str(self.edits[name])
        return replace(base, job=replace(base.job, arguments=arguments, progress=self.progress))

    def write(self, run, matrix, machine, names, crashes, checked=True, **header):
        future, driver, made = self.clock > NOW, self.drivers[machine], []
        cases = [self.case(name, checked) for name in names]
        for name, each in zip(names, cases, strict=True):
            stack = Stack(host=machine, gpu="T4", driver=str(driver), variables=())
            stack = replace(stack, framework="torch 2", interpreter=f"/env/{self.python}")
            failed = name in crashes
            made.append(attempt(each.id, stack=stack, steps=STEPS, **CRASH if failed else {}))
            steps = STEPS * (checked or name != "model")
            work = name, self.edits[name]
            self.facts.append(Fact(run, matrix, work, machine, driver, steps, failed, future))
        started = self.clock + next(self.numbers)
        folder = write_run(self.top / "results", cases, made, started, matrix=matrix, **header)
        self.folders[folder] = run

    def decide(self, bound=None, *paths):
        found = evidence.Evidence(paths or [self.top])
        return gate.decide(found, gate.Demands(NOW, bound)).exit_code

    @initialize(crashes=st.sampled_from([(), (), ("model",), ("job",)]))
    def first_night(self, crashes):
        self.write(0, "nightly", "m1", ["model", "job"], crashes)

    @rule(
        machine=MACHINES, crashes=st.sampled_from([(), (), (), ("model",)]), checked=st.booleans()
    )
    def run(self, machine, crashes, checked):
        self.write(next(self.numbers), "nightly", machine, ["model", "job"], crashes, checked)

    @rule(order=st.permutations(["m1", "m2"]), crashes=st.sampled_from([(), ("job",)]))
    def shard(self, order, crashes):
        self.sharded.add(run := next(self.numbers))
        for number, (machine, name) in enumerate(zip(order, ["model", "job"], strict=True), 1):
            self.write(run, "nightly", machine, [name], crashes, shard=(number, 2), label=str(run))

    @rule(machine=MACHINES, crashes=st.sampled_from([(), (), ("program",)]))
    def watch(self, machine, crashes):
        self.write(next(self.numbers), "watch", machine, ["program"], crashes)

    @rule(machine=MACHINES, driver=st.integers(1, 2))
    def change_the_stack(self, machine, driver):
        self.drivers[machine] = driver

    @rule(name=st.sampled_from(["model", "job"]))
    def edit_a_case(self, name):
        self.edits[name] += 1

    @rule()
    def rerun_with_another_spelling_and_a_pattern(self):
        """No stack and no work has changed, so this must lift nothing."""
        was_no_go, known = self.decide() == 1, self.facts[-2:]
        self.progress, self.python = f"step{next(self.numbers)} (.)", f"python3.{len(self.facts)}"
        last = known[-1]
        same_question = (
            last.run not in self.sharded
            and not self.damaged
            and last.matrix == "nightly"
            and last.future == (self.clock > NOW)
            and last.driver == self.drivers[last.machine]
            and all(fact.work[1] == self.edits[fact.work[0]] for fact in known)
        )
        self.run(last.machine, (), True)
        assert not (was_no_go and same_question) or self.decide() == 1

    @rule(data=st.data(), keep=st.booleans(), depth=st.sampled_from([0, 3]))
    def copy_or_move_and_nest(self, data, keep, depth):
        source = data.draw(st.sampled_from(sorted(self.folders)))
        before = self.decide(BOUND)
        target = self.top.joinpath(*["night"] * depth, f"copy-{next(self.numbers)}")
        shutil.copytree(source, target)
        self.folders[target] = self.folders[source]
        self.damaged |= {target} if source in self.damaged else set()
        if not keep:
            shutil.rmtree(source)
            del self.folders[source]
        assert self.decide(BOUND) == before

    @precondition(lambda self: len(self.folders) > 2)
    @rule(data=st.data(), how=st.sampled_from(["empty", "zeros", "no plan"]))
    def damage(self, data, how):
        run = data.draw(st.sampled_from(sorted(set(self.folders.values()) - self.sharded)))
        for folder in [
            f for f, own in self.folders.items() if own == run and f not in self.damaged
        ]:
            lines = (journal := folder / "journal.jsonl").read_bytes().splitlines(keepends=True)
            left = {"empty": [], "zeros": [bytes(999)], "no plan": [lines[0], *lines[2:]]}[how]
            journal.write_bytes(b"".join(left))
            self.damaged.add(folder)
        self.facts = [fact for fact in self.facts if fact.run != run]

    @rule(keep=st.integers(0, 2))
    def prune(self, keep):
        prune_logs(self.top, keep)

    @precondition(lambda self: len(self.folders) > 2)
    @rule()
    def shift_the_clock(self):
        self.clock = 2 * NOW - self.clock

    @invariant()
    def agrees_with_the_oracle(self):
        for bound in (None, BOUND):
            assert self.decide(bound) == oracle(self.facts, self.damaged, bound)

    @invariant()
    def the_order_of_the_folders_changes_nothing(self):
        paths = sorted(self.top.iterdir())
        assert not paths[1:] or self.decide(None, *paths) == self.decide(None, *paths[::-1])


def explore(examples):
    how = settings(
        max_examples=examples,
        stateful_step_count=10,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Operator, settings=how)


def test_the_gate_agrees_with_the_oracle():
    explore(60)


def only_the_latest_run_is_asked(patch):
    patch(question, "_same_subject", lambda one, other: True)


def a_case_is_asked_only_where_its_shard_landed(patch):
    latest_plan = question._latest_plan
    patch(question, "_latest_plan", lambda runs: list(latest_plan(runs))[-1:])


def a_pattern_is_part_of_the_work(patch):
    patch(Case, "work", property(lambda each: each.fingerprint))


def an_interpreter_is_its_spelling(patch):
    parts = identity._parts
    patch(identity, "_parts", lambda stack, whole: parts(stack, whole) | {"": stack.interpreter})


def runs_are_found_two_folders_down(patch):
    patch(evidence, "find", lambda *paths, depth=2: finding.find(*paths, depth=2))


def a_copy_counts_again(patch):
    summed = evidence._summed

    def renamed(run):
        return replace(run, items=[replace(i, id=run.folders[0] + i.id) for i in run.items])

    patch(evidence, "_summed", lambda runs: summed(list(map(renamed, runs))))


def unchecked_steps_count(patch):
    patch(evidence, "worth", lambda made, _: worth(made, JOB))


def an_empty_journal_is_passed_over(patch):
    patch(evidence, "find", lambda *paths, **how: without_damage(finding.find(*paths, **how)))


def without_damage(found):
    found.unreadable.clear()
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    "bug",
    [
        only_the_latest_run_is_asked,
        a_case_is_asked_only_where_its_shard_landed,
        a_pattern_is_part_of_the_work,
        an_interpreter_is_its_spelling,
        runs_are_found_two_folders_down,
        a_copy_counts_again,
        unchecked_steps_count,
        an_empty_journal_is_passed_over,
    ],
)
def test_it_finds_an_old_bug_that_is_put_back(monkeypatch, request, bug):
    identity._differences.cache_clear()
    request.addfinalizer(identity._differences.cache_clear)
    bug(monkeypatch.setattr)
    with pytest.raises(AssertionError):
        explore(400)
