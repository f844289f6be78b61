"""Which runs may be compared, and what counts as the same stack."""

import pytest
from msgspec.structs import replace

from repro.analysis.compare import compare, last_good
from repro.analysis.worth import bearing, on_stacks, stack_differences
from repro.common.errors import NothingToRunError
from repro.outcomes.vocabulary import Signature
from repro.records.journal import Stack
from repro.store.finding import load_latest
from tests.support.jobs import case, command
from tests.support.runs import CRASH, attempt, write_run

X, Y = command("x", "true"), command("y", "true")


@pytest.mark.parametrize("header", [{"left_out": 1}, {"case_count": 2}], ids=["--case", "-k"])
def test_a_one_case_rerun_is_not_the_last_good_run(tmp_path, header):
    whole = write_run(tmp_path, [X, Y], [attempt(X.id), attempt(Y.id)])
    rerun = write_run(tmp_path, [X], [attempt(X.id)], **header)
    dropped = load_latest(write_run(tmp_path, [X], [attempt(X.id)]))
    assert last_good(tmp_path, dropped).folders == [whole]
    assert compare(last_good(tmp_path, dropped), dropped).regression
    # Where every night is narrowed alike, they still compare.
    narrowed = replace(dropped.header, **header)
    dropped.header, dropped.unselected = narrowed, narrowed.case_count // 2
    assert last_good(tmp_path, dropped).folders == [rerun]


def test_a_night_that_passed_by_its_baseline_is_not_good(tmp_path):
    write_run(tmp_path, [X], [attempt(X.id, excuse="baseline", **CRASH)])
    with pytest.raises(NothingToRunError):
        last_good(tmp_path, load_latest(write_run(tmp_path, [X], [attempt(X.id, **CRASH)])))


def test_an_edited_case_is_not_fixed(tmp_path):
    old = load_latest(write_run(tmp_path, [X], [attempt(X.id, **CRASH) for _ in range(9)]))
    passes = [attempt(X.id) for _ in range(9)]
    for each, change in [(X, "fixed"), (command("x", "echo"), "inconclusive")]:
        assert (
            compare(old, load_latest(write_run(tmp_path, [each], passes))).cases[0].change == change
        )


def test_what_makes_another_stack():
    stack = Stack(host="a", python="3.11.7", interpreter="/a/python", cublas="12.9.1", variables=())
    others = {
        "cublas: 12.9.1 -> 12.8.4": replace(stack, cublas="12.8.4"),
        "interpreter: /a/python -> /b/python": replace(stack, interpreter="/b/python"),
        "NVIDIA_TF32_OVERRIDE: none -> 0": replace(stack, variables=("NVIDIA_TF32_OVERRIDE=0",)),
    }
    for difference, other in others.items():
        assert stack_differences([stack], [other]) == [difference]
        assert not on_stacks([attempt(stack=other)], [stack])
    first_release = Stack(host="b", python="3.11.7")
    assert on_stacks([attempt(stack=first_release)], [stack])


def test_a_pass_that_had_no_chance_to_fail_clears_nothing():
    model, in_check = case(model="imdb", framework="torch"), Signature(phase="check")
    assert bearing(attempt(), model, in_check) == "clears"
    assert bearing(attempt(), model.without_check(), in_check) == "none"
    assert bearing(attempt(cut_short=True), model, Signature(phase="training")) == "none"


def test_the_variables_that_change_behaviour_are_recorded(project):
    project.matrix({"name": "job", "command": ["true"]})
    project.run("--results=old")
    project.repro("compare", "old", "old", code=4)
    assert "the same run" in project.stderr
    changed = ["NVIDIA_TF32_OVERRIDE", "CUDA_MODULE_LOADING", "PYTORCH_CUDA_ALLOC_CONF"]
    project.env |= dict.fromkeys([*changed, "CUDA_HOME", "TF_TOKEN_app"], "0")
    project.run()
    differences = project.json("compare", "old", "results")["stack"]
    assert differences == [f"{name}: none -> 0" for name in sorted(changed)]
