import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from repro.cases.axes import AXES
from repro.cases.matrix import load_matrix
from repro.cases.vary import vary
from repro.cases.writer import matrix_text
from repro.common.errors import InputError
from tests.support.jobs import case

VALUES = {
    "framework": ["tensorflow", "torch"],
    "cell": ["gru", "rnn", "lstm"],
    "activation": ["relu"],
    "depth": [1, 3],
    "embedding_size": [8, 64],
    "dropout": [0.0],
    "deterministic": [True],
    "batch_size": [7],
    "units": [5],
    "seq_length": [30],
    "shortest_length": [5],
    "inference": [True],
    "steps": [9],
    "logits": [True, False],
    "cudnn": [True, False],
    "precision": ["float32", "float16"],
    "mask": ["right", "left", "empty-row"],
    "read_loss": [False],
    "memory_limit_gib": [2.5],
    "memory_growth": [True],
    "seed": [3],
    "bias": [False, True],
    "batch_first": [False],
    "autocast": [True, False],
    "feed": ["arrays", "dataset"],
}
CHANGES = st.fixed_dictionaries(
    {}, optional={key: st.sampled_from(values) for key, values in VALUES.items()}
)
BASE = {"model": "imdb", "framework": "torch", "tier": "gpu", "timeout": 50}
seeded = settings(max_examples=60, derandomize=True, database=None, deadline=None)


def test_these_tests_know_every_axis():
    assert set(AXES) - set(VALUES) == {"memory_fraction"}  # which excludes the other limit


@seeded
@given(CHANGES)
def test_a_varied_case_is_the_one_that_a_matrix_gives(changes):
    varied = vary(case(**BASE), **changes)
    assert varied == replace(case(**BASE | changes), reported=False)
    assert {key: AXES[key].read(varied.job) for key in changes} == changes


@seeded
@given(CHANGES)
def test_a_written_case_loads_as_the_same_work(tmp_path_factory, changes):
    others = {"startup_timeout": 7, "stall_timeout": 8, "check_timeout": 9, "check": False}
    others |= {"name": "mine", "env": {"A": "it's"}, "expect": "out-of-memory", "check_repeats": 3}
    before = case(**BASE | others | changes)
    path = tmp_path_factory.getbasetemp() / "written.toml"
    path.write_text(matrix_text([before]))
    (after,) = load_matrix(str(path), ["gpu"])
    assert replace(after, id="", given=()) == replace(before, id="", given=(), reported=False)


def test_defaults_follow_the_tier_and_the_framework():
    simple = case(**BASE | {"cell": "rnn"})
    moved = vary(simple, tier="cpu", framework="tensorflow")
    assert moved.id == "imdb-tensorflow-rnn-b64-u64-t2537-s1173-cpu"
    assert (moved.job.precision, moved.job.cudnn, moved.unsupported) == ("float32", False, None)
    assert vary(vary(simple, cudnn=True), framework="tensorflow").unsupported


def test_a_command_has_variables_but_no_sizes():
    command = case(name="job", command=["x"])
    assert vary(command, env={"A": "1"}).id == "job-A.1-cpu"
    with pytest.raises(InputError, match="is a command"):
        vary(command, units=3)
