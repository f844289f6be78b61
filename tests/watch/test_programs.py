"""Programs as people write them: several processes and threads, notebooks, compilers, tests."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from repro.watch.kernels import _from_spec
from repro.watch.processes import Death, WatchedProcess, first_to_die

BIN = Path(sys.executable).parent
HEAD = """
import ctypes, os, sys, time, torch
torch.manual_seed(0)
rnn = torch.nn.LSTM(3, 4, batch_first=True)
optimizer = torch.optim.SGD(rnn.parameters(), 0.01)
"""


def program(project, body, head=HEAD):
    (project.folder / "train.py").write_text(head + body)
    return "train.py"


RANKS = """
torch.distributed.init_process_group("gloo")
rank, model = torch.distributed.get_rank(), torch.nn.parallel.DistributedDataParallel(rnn)
for step in range(5):
    time.sleep(0.1 * (rank == 0))  # so that the survivor makes the last call
    loss = model(torch.ones(2, 9 if rank else 5, 3))[0].sum()
    if rank == 1 and step == 3:
        exec(sys.argv[1])
    loss.backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("death", "ending"),
    [
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("os.kill(os.getpid(), 9)", "exit 1"),
        ("raise RuntimeError('CUDNN_STATUS_INTERNAL_ERROR')", "exit 1"),
    ],
)
def test_under_torchrun_the_call_is_that_of_the_rank_that_died_first(project, death, ending):
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"
    local = "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    out = project.watch(*torchrun, *local, program(project, RANKS), death, code=1)
    (attempt,) = project.attempts()
    assert (attempt["last_call"]["seq_length"], attempt["steps"]) == (9, 3)
    assert (attempt["ending"], "died in   rank 1" in out) == (ending, True)


def test_a_hung_rank_is_told_from_the_one_that_waits_for_it(project):
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"
    local = "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    # The limit runs from the first call on, by when both ranks have started.
    command = *torchrun, *local, program(project, RANKS), "time.sleep(999)"
    out = project.watch(*command, options=["--stall-timeout=6s"], code=1)
    assert re.search(r"hung in +rank 1, <string>:1", out)
    assert re.search(r"waiting +rank 0, \S+train.py:14", out)


def test_a_notebook_needs_ipython_and_takes_options_after_its_name(project):
    (project.folder / "n.ipynb").write_text('{"cells": [{"cell_type": "code", "source": "1"}]}')
    (project.folder / "IPython.py").write_text("raise ImportError")
    project.repro("watch", "-m", "cpu", "n.ipynb", f"--python={sys.executable}", code=4)
    assert "has no IPython" in project.stderr
    assert not (project.folder / "results").exists()


def test_a_kernels_variables_are_expanded_as_jupyter_does(tmp_path, monkeypatch):
    (spec := tmp_path / "kernels/mine").mkdir(parents=True)
    env = {"PATH": "/x:${HOME}", "OTHER": "${NO_SUCH}"}
    (spec / "kernel.json").write_text(json.dumps({"argv": [sys.executable], "env": env}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    monkeypatch.setenv("HOME", "/me")
    assert _from_spec("mine").env == {"PATH": "/x:/me", "OTHER": "${NO_SUCH}"}


def test_a_survivor_that_torchrun_ends_is_not_blamed_though_it_is_missed_first():
    ranks = [
        WatchedProcess(pid, threads={1: None}, death=Death(at=pid, silent=True)) for pid in (1, 2)
    ]
    assert first_to_die(ranks, survivors={1}).pid == 2
    assert first_to_die(ranks, survivors=set()).pid == 1


def test_the_call_is_that_of_the_thread_that_died(project):
    body = """
from concurrent.futures import ThreadPoolExecutor
def answer(request):
    with torch.no_grad():
        rnn(torch.ones(1, 99 if request == 50 else 5, 3))
    if request == 50:
        time.sleep(0.05)
        os.abort()
list(ThreadPoolExecutor(4).map(answer, range(100_000)))
"""
    report = project.watch(program(project, body), code=1).partition("train-cpu crashed")[2]
    assert project.attempts()[0]["last_call"]["seq_length"] == 99
    assert re.search(r"died in   \S+train.py:13, in answer", report)
    assert "No call was in flight" in report
    assert not re.search("training|backward", report)


def test_a_crash_that_its_parent_hides_is_the_ending(project):
    child = HEAD + "rnn(torch.ones(2, 7, 3)); os.abort()"
    hides = f"import subprocess as s, sys; s.run([sys.executable, '-c', {child!r}], stderr=-3)"
    project.watch("-c", hides, code=1)
    (attempt,) = project.attempts()
    assert (attempt["outcome"], attempt["ending"]) == ("crashed", "SIGABRT")
    assert "Fatal Python error: Aborted" in attempt["tail"]
    assert not list(Path(project.env["TMPDIR"]).glob("repro-dump-*"))


def test_the_death_of_a_loaders_worker_is_not_put_on_the_lstm(project):
    body = """
class Data(torch.utils.data.Dataset):
    __len__ = lambda self: 20
    __getitem__ = lambda self, row: ctypes.string_at(0) if row == 15 else torch.ones(5, 3)
for x in torch.utils.data.DataLoader(Data(), 2, num_workers=1):
    rnn(x)
"""
    assert "a worker of a DataLoader died" in project.watch(program(project, body), code=1)
    assert project.attempts()[0]["last_call"] is None


@pytest.mark.parametrize(("dies_in", "cell"), [("rnn.weight_hh_l0", "lstm"), ("between", None)])
def test_it_knows_whose_backward_pass_is_running(project, dies_in, cell):
    body = f"""
between = rnn(torch.ones(2, 5, 3))[0] * 2
loss = torch.nn.GRU(4, 6)(between * 3)[0].sum()
{dies_in}.register_hook(lambda _: os.abort())
loss.backward()
"""
    out = project.watch(program(project, body), code=1)
    (attempt,) = project.attempts()
    assert (attempt["last_call"]["cell"] if attempt["watched"]["backward"] else None) == cell
    assert ("No call was in flight" in out) == (cell is None)


@pytest.mark.parametrize(("target", "code"), [("nan", 1), ("1", 0)])
def test_weights_must_stay_finite_and_two_optimizers_make_one_step(project, target, code):
    body = """
def main():
    dense = torch.nn.Linear(4, 1)
    optimizers = [torch.optim.SGD(each.parameters(), 0.01) for each in (dense, rnn)]
    for _ in range(4):
        (dense(rnn(torch.ones(2, 5, 3))[0]) * float(sys.argv[1])).sum().backward()
        for each in optimizers:
            each.step()
main()
"""
    project.watch(program(project, body), target, code=code)
    (attempt,) = project.attempts()
    assert (attempt["outcome"], attempt["steps"]) == [("passed", 4), ("wrong-result", 1)][code]


def test_compiled_and_exported_models_give_what_they_give_unwatched(project):
    body = """
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.cell = rnn, torch.nn.GRUCell(4, 2)
    def forward(self, x):
        return self.cell(self.rnn(x)[0][:, -1])
net, x, export = Net(), torch.ones(3, 5, 3), torch.export.export
def show(model):
    print(model(x).sum().item())
hasattr(torch.jit, "script") and show(torch.jit.script(net))  # TorchScript went with torch 2.16
show(torch.compile(net, backend="aot_eager"))
show(export(net, (x,), dynamic_shapes={"x": {0: torch.export.Dim("rows")}}).module())
torch._dynamo.reset()
torch._dynamo.config.allow_rnn = True
show(torch.compile(net, fullgraph=True, backend="eager"))
show(export(net, (x,), strict=True).module())
show(net)
"""
    command = [sys.executable, program(project, body)]
    how = {"cwd": project.folder, "env": project.env | {"PYTHONUNBUFFERED": "1"}, "text": True}
    bare = subprocess.check_output(command, stderr=subprocess.STDOUT, **how)
    assert project.watch("train.py").startswith(bare)
    calls = [(call["cell"], call["seq_length"]) for call in project.attempts()[0]["calls"]]
    assert calls == [("lstm", 5), ("gru", 1)]


def test_what_cannot_be_seen_is_not_said_to_be_absent(project):
    unseen = (
        "torch.gru_cell(torch.ones(1, 1), torch.ones(1, 1), torch.ones(3, 1), torch.ones(3, 1))"
    )
    assert "Calls in TorchScript" in project.watch(program(project, unseen))


def test_lightning(project):
    body = """
import lightning
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.rnn = rnn
    configure_optimizers = lambda self: optimizer
    def training_step(self, x, number):
        loss = self.rnn(x)[0].sum()
        return os.abort() if number == 3 else loss
trainer = lightning.Trainer(logger=False, enable_checkpointing=False, max_epochs=1)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(12, 5, 3), 2))
"""
    assert "in training_step" in project.watch(program(project, body), code=1)
    assert project.attempts()[0]["steps"] == 3


def notebook(project, last):
    trains = "rnn(torch.ones(2, 5, 3))[0].sum().backward(); optimizer.step()"
    sources = [HEAD, f"%time {trains}\n!echo from a shell", f"print('almost')\n{last}"]
    empty = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    cells = [empty | {"id": f"c{n}", "source": source} for n, source in enumerate(sources)]
    spec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    whole = {"cells": cells, "metadata": {"kernelspec": spec}, "nbformat": 4, "nbformat_minor": 5}
    (project.folder / "my notes.ipynb").write_text(text := json.dumps(whole))
    project.env["PATH"] = f"{BIN}:{project.env['PATH']}"
    return text


RUNNERS = {
    "repro": ["my notes.ipynb"],
    "jupyter": ["--", "jupyter", "execute", "--allow-errors", "my notes.ipynb"],
    "nbconvert": ["--", "jupyter", "nbconvert", "--execute", "--to=html", "my notes.ipynb"],
    "papermill": ["--", "papermill", "my notes.ipynb", "out.ipynb"],
}


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_notebook_ends_as_its_kernel_does(project, runner):
    text = notebook(project, "ctypes.string_at(0)")
    out = project.repro("watch", "-m", "cpu", *RUNNERS[runner], code=1)
    assert (project.folder / "my notes.ipynb").read_text() == text
    (attempt,) = project.attempts()
    assert (attempt["ending"], attempt["cause"], attempt["steps"]) == ("SIGSEGV", "native-crash", 1)
    assert "died in   code cell 3 (print('almost'))" in out
    assert runner != "repro" or re.search(r"from a shell\s+almost", out)


def test_a_cell_that_raises_an_error_of_the_gpu_fails_though_errors_are_allowed(project):
    notebook(project, "raise KeyError('harmless')")
    project.repro("watch", "-m", "cpu", *RUNNERS["jupyter"])
    notebook(project, "raise RuntimeError('CUDA out of memory. Tried to allocate 2 GiB')")
    project.repro("watch", "-m", "cpu", *RUNNERS["jupyter"], code=1)
    assert project.attempts()[0]["cause"] == "out-of-memory"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:50], "not a notebook"),
        (lambda text: text.replace('"python3"', '"mine"'), "'mine', is not installed here"),
        (lambda text: text.replace('"code"', '"markdown"'), "it has no code"),
    ],
)
def test_a_notebook_that_cannot_run_is_refused(project, change, message):
    (project.folder / "bad.ipynb").write_text(change(notebook(project, "pass")))
    project.repro("watch", "bad.ipynb", "-m", "cpu", code=4)
    assert message in project.stderr


TESTS = """
import os, pytest
@pytest.mark.parametrize("rows", [2, 3])
def test_trains(rnn, rows):
    import torch
    rnn(torch.ones(5, rows, 3))
    assert rows == 2 or os.abort()
@pytest.mark.skip("not today")
def test_skipped(): ...
@pytest.mark.xfail
def test_known(): assert False
def test_wrong(): assert False
"""
FIXTURE = "import pytest\n@pytest.fixture\ndef rnn():\n import torch\n return torch.nn.GRU(3, 4)"


def test_a_users_own_tests_are_one_case_each(project):
    (project.folder / "mine").mkdir()
    for name, text in {"test_a.py": TESTS, "conftest.py": FIXTURE, "pytest.ini": ""}.items():
        (project.folder / "mine" / name).write_text(text)
    python = f"--python=torch={sys.executable}"
    out = project.repro("run", "-m", "cpu", "--tests", "mine", python, "-n", 2, code=1)
    assert "FAILED: 2 failed, 1 passed, 2 left out." in out
    attempts = {name.removeprefix("mine/test_a.py::"): a for name, a in project.by_case().items()}
    assert attempts["test_trains[3]"]["last_call"]["batch_size"] == 3
    assert attempts["test_trains[3]"]["ending"] == "SIGABRT"
    assert "not today" in attempts["test_skipped"]["reason"]

    project.matrix({"tests": "mine", "python": sys.executable})
    assert "1 passed" in project.run("-k", "trains and 2", "--repeat=2")
    assert "test_trains[3]-cpu: it failed" in project.repro("report", "results", "--gate", code=1)
    (project.folder / "mine/test_a.py").write_text("absent")
    project.run(code=4)
    assert "name 'absent' is not defined" in project.stderr
