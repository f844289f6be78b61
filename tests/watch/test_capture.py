"""`repro watch --capture`, and the commands that replay what it kept."""

import ast
import signal
import subprocess
import sys

import numpy as np
import pytest

from repro.search.selection import select

TORCH = """
import os, signal, sys, torch
from torch.nn.utils.rnn import pack_padded_sequence
emb, rnn = torch.nn.Embedding(10, 3), torch.nn.LSTM(3, 4, batch_first=True)
optimizer = torch.optim.SGD([*emb.parameters(), *rnn.parameters()], 0.01)
for step in range(6):
    ids, lengths, y = torch.randint(10, (4, 5)), torch.tensor([2, 5, 3, 4]), torch.rand(4, 4)
    if step == 4:
        exec(sys.argv[1])
    _, (h, _) = rnn(pack_padded_sequence(emb(ids), lengths, True, False))
    (h[0] - y).pow(2).mean().backward()
    optimizer.step()
"""
KERAS = """
import sys, numpy as np, keras
x, y = np.random.randint(1, 10, (12, 5)), np.random.rand(12, 4)
exec(sys.argv[1])
layers = [keras.layers.Embedding(10, 3, mask_zero=True), keras.layers.GRU(4)]
model = keras.Sequential([keras.Input([5], dtype="int32"), *layers])
model.compile("sgd", "mse")
model.fit(x, y, batch_size=4, shuffle=False, verbose=0)
"""
# As a sitecustomize: the framework aborts on one value in a recurrent layer's input.
FAULTS = {
    "torch": """
    import torch
    lstm = torch._VF.lstm
    torch._VF.lstm = lambda x, *rest: (lstm(x, *rest), (x == 77).any() and os.abort())[0]
    """,
    "keras": """
    import keras
    loop = keras.layers.GRU.inner_loop
    def faulty(self, sequences, **named):
        sequences.is_meta or (sequences == 77).any() and os.abort()
        return loop(self, sequences, **named)
    keras.layers.GRU.inner_loop = faulty
    """,
}
LAYERS = {
    "torch": "torch.nn.LSTM(2, 3, batch_first=True)",
    "keras": "__import__('keras').layers.GRU(3, return_sequences=True)",
}
NEEDS_A_VALUE = """
import torch
rnn = {}
open("last.pt", "a").write("x")
for step in range(4):
    x = torch.rand(2, 3, 2)
    x[1, 0, 0] = 77 if step == 2 else 0
    rnn(x)[0].sum().backward()
"""


def captured(project, code, *arguments, ending=1):
    (project.folder / "train.py").write_text(code)
    return project.watch("train.py", *arguments, options=["--capture"], code=ending)


def files(project):
    return list(project.folder.glob("results/*/captures/*/*"))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("ids[2, 3] = 10", "the input of an embedding has index 10 in row 2, position 3"),
        ("lengths[3] = 0", "the lengths of a packed sequence have 0 in row 3"),
        ("lengths[1] = 6", "the lengths of a packed sequence have 6 in row 1"),
        ("y[0, 1] = float('nan')", "the incoming gradient of a recurrent call has nan in row 0"),
    ],
)
def test_a_bad_value_is_the_programs_error(project, change, said):
    assert f"at step 4, {said}" in captured(project, TORCH, change)
    assert project.attempts()[0]["cause"] == "program-error"
    assert project.json("triage", "--run=results")["conclusion"]["blame"] == "program"
    project.repro("export", "--run=results", code=4)
    assert said in project.stderr


@pytest.mark.parametrize(
    ("backend", "change", "said"),
    [
        ("tensorflow", "x[9, 3] = 10", "the input of an embedding has index 10 in row 1"),
        (
            "tensorflow",
            "y[9] = np.nan",
            "the incoming gradient of a recurrent call has nan in row 1",
        ),
        ("torch", "y[9] = np.nan", "the incoming gradient of a recurrent call has nan in row 1"),
    ],
)
def test_a_bad_value_in_keras(project, backend, change, said):
    project.env["KERAS_BACKEND"] = backend
    assert f"at step 2, {said}" in captured(project, KERAS, change)


def test_a_pass_keeps_nothing_and_a_kill_keeps_one_call_until_it_is_pruned(project):
    captured(project, TORCH, "pass", ending=0)
    assert not files(project)
    captured(project, TORCH, "os.kill(os.getpid(), signal.SIGKILL)")
    (path,) = files(project)
    with np.load(path, allow_pickle=False) as data:
        assert (data["x"].shape, list(data["lengths"])) == ((4, 5, 3), [5, 4, 3, 2])
        assert {"weight_3", "state_1", "gradient_1"} <= set(data)
    project.repro("prune", "results", "--keep=0")
    assert not files(project)


def with_a_fault(project, name):
    (site := project.folder / "fault").mkdir()
    is_model = 'sys.orig_argv[1].endswith((".py", "-c")) and "survey" not in sys.orig_argv'
    guard = f"import os, sys\nif {is_model}:"
    (site / "sitecustomize.py").write_text(guard + FAULTS[name])
    project.env |= {"KERAS_BACKEND": "torch", "PYTHONPATH": f"{project.env['PYTHONPATH']}:{site}"}
    captured(project, NEEDS_A_VALUE.format(LAYERS[name]))


def replay(project):
    return select(None, project.folder / "results", None).captured.case().job.arguments


def fails_only_with_the_fault(project, *script):
    command, sound = [sys.executable, *script], project.env | {"PYTHONPATH": ""}
    codes = [subprocess.run(command, env=env).returncode for env in (project.env, sound)]
    return codes == [-signal.SIGABRT, 0]


def test_a_captured_call_of_keras_on_torch_fails_again(project):
    with_a_fault(project, "keras")
    assert fails_only_with_the_fault(project, *replay(project)[1:])


def test_a_captured_call_of_keras_on_tensorflow_runs_again(project):
    kill = "import os; keras.optimizers.SGD.update_step = lambda *_: os.abort()"
    captured(project, KERAS, kill)
    (path,) = files(project)
    assert {"mask", "gradient_0"} <= set(np.load(path))
    python, dash_c, code, file = replay(project)
    command = [python, dash_c, code + "\nprint([tuple(each.shape) for each in results])", file]
    shapes = ast.literal_eval(subprocess.check_output(command, text=True, env=project.env))
    assert shapes[:2] == [np.load(path)[name].shape for name in ("gradient_0", "x")]


def test_what_a_rebuild_leaves_out_is_listed(project):
    code = """if True:
        import os, torch
        rnn = torch.nn.utils.parametrizations.weight_norm(torch.nn.GRU(2, 3), "weight_hh_l0")
        rnn.eval()(torch.ones(4, 1, 2))[0].sum().backward()
        os.abort()
    """
    out = project.watch("-c", code, options=["--write-matrix=m.toml"], code=1)
    assert "left out: weights that are computed, as by weight_norm" in out
    assert "left out: a backward pass in eval mode" in out


def test_export_says_why_it_wrote_no_data(project):
    code = "import os, torch; torch.nn.LSTM(2, 1)(torch.ones(3, 1, 2)); os.abort()"
    project.watch("-c", code, options=["--capture"], code=1)
    out = project.repro("export", "--run=results", "--with-data")
    assert ("DOES NOT FAIL as the program did" in out, "may need" in out) == (True, False)
    assert "No data was written: the captured call does not fail either" in out
