"""`repro watch`, on programs that know nothing of it."""

import subprocess
import sys
from pathlib import Path

import pytest

from repro.cases.matrix import load_matrix

TORCH, KERAS = (Path(__file__).with_name(f"{name}_program.py") for name in ("torch", "keras"))
SHAPE = "cell", "num_layers", "input_size", "units", "directions", "seq_length", "batch_size"
# As a sitecustomize, it makes torch's LSTM abort on any large input, in a program or a worker.
FAULT = """
import os, sys
if not {"launch.keeper", "survey"} & set(sys.orig_argv):
    import torch
    lstm = torch._VF.lstm
    torch._VF.lstm = lambda x, *rest: (lstm(x, *rest), x.numel() > 12 and os.abort())[0]
"""


CHILD = "import multiprocessing as m, os; p = m.Process(target=os.abort); p.start(); p.join()"


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-c", CHILD],
        [
            sys.executable,
            "-c",
            f"x = 'x' * 99 + chr(10); print(x * 9999); {CHILD}; print(x * 9999)",
        ],
        ["sh", "-c", f"{sys.executable} -c 'import os; os.abort()' 2>&1 | cat"],
        ["bash", "-c", "sh -c 'kill -SEGV $$'; true"],
        ["sh", "-c", "sh -c 'kill -SEGV $$'; true"],
    ],
    ids=["multiprocessing", "flood", "pipe", "bash", "sh"],
)
def test_a_childs_crash_fails_a_program_that_exits_0(project, command):
    out = project.repro("watch", "-m", "cpu", "--", *command, code=1)
    assert "a process that it started crashed, though it exited 0" in out
    assert project.attempts()[0]["cause"] == "native-crash"


def test_a_mention_of_a_signal_is_no_crash(project):
    project.watch(
        "-c", "print('SIGSEGV handler set; no Segmentation fault', 'Aborted', sep=chr(10))"
    )


def test_a_pass_with_other_arguments_mends_nothing(project):
    (project.folder / "train.py").write_text("import sys; sys.exit(int(sys.argv[1]))")
    project.watch("train.py", 1, code=1)
    project.watch("train.py", 0)
    assert "recovered" not in project.repro("report", "results", "--gate", code=1)
    project.repro("triage", "--run", "results", code=4)
    assert "for the last that failed, give --run results/" in project.stderr


def test_a_mistyped_program_is_refused(project):
    project.repro("watch", "--", "pyhton", "train.py", code=4)
    assert "pyhton: there is no such program" in project.stderr


def shape(call, *more):
    return tuple(call[key] for key in (*SHAPE, *more))


def losses(text):
    return [line for line in text.splitlines() if line.startswith("loss")]


def unwatched(project, program):
    command = [sys.executable, program]
    return subprocess.run(command, env=project.env, text=True, capture_output=True).stdout


def test_a_torch_program_is_recorded_and_unchanged(project):
    out = project.watch(TORCH, options=["--write-matrix=m.toml"])
    assert len(losses(out)) == 6
    assert losses(out) == losses(unwatched(project, TORCH))
    (attempt,) = project.attempts()
    assert (attempt["steps"], attempt["stack"]["framework"].split()[0]) == (6, "torch")
    assert [shape(call, "mask", "training") for call in attempt["calls"]] == [
        ("lstm", 2, 5, 12, 2, 11, 3, "none", True),
        ("gru", 1, 24, 7, 1, 11, 3, "packed", True),
        ("lstm", 2, 5, 12, 2, 11, 1, "none", False),
    ]
    assert attempt["last_call"]["why_not"] == "it ran on the CPU"
    assert "GRU: input 24, units 7, length 11, batch 3, float32, packed, training" in out
    assert "PASSED: 2 passed" in project.run()  # the two layers that feed each other are one case
    assert not any(
        case.unsupported for case in load_matrix(str(project.folder / "m.toml"), ["gpu"])
    )


def test_a_keras_program_is_recorded_and_unchanged(project):
    out = project.watch(KERAS)
    assert len(losses(out)) == 5
    assert losses(out) == losses(unwatched(project, KERAS))
    (attempt,) = project.attempts()
    assert (attempt["steps"], attempt["watched"]["hook_error"]) == (9, None)
    assert [shape(call, "training") for call in attempt["calls"]] == [
        ("lstm", 1, 6, 8, 2, 9, 4, True),
        ("gru", 1, 16, 4, 1, 9, 4, True),
        ("lstm", 1, 3, 5, 1, 2, 1, False),
        *(("lstm", 1, 3, 5, 1, length, 2, True) for length in (5, 6, 7)),
    ]
    assert attempt["calls"][0]["mask"] == "masked"
    assert attempt["stack"]["keras"]


@pytest.mark.parametrize("death", ["SIGSEGV", "SIGABRT", "SIGKILL"])
def test_the_last_call_survives(project, death):
    out = project.watch(TORCH, death, 4, options=["--write-matrix=m.toml"], code=1)
    (attempt,) = project.attempts()
    assert (attempt["outcome"], attempt["ending"], attempt["steps"]) == ("crashed", death, 4)
    assert shape(attempt["last_call"]) == ("lstm", 2, 5, 12, 2, 40, 2)
    assert "last call LSTM: 2 layers, bidirectional, input 5, units 12, length 40, batch 2" in out
    (case,) = load_matrix(str(project.folder / "m.toml"), ["gpu"])
    assert case.id == "fatal-call-torch-b2-u12-t40-s10-gpu"
    assert project.processes() == []


def test_a_crash_in_a_graph_gives_the_step_in_flight_and_still_a_bug_report(project):
    assert "part of a compiled step" in project.watch(KERAS, "abort", code=1)
    (attempt,) = project.attempts()
    assert (shape(attempt["last_call"]), attempt["steps"]) == (("lstm", 1, 3, 5, 1, 7, 2), 8)
    project.repro("export", "--run=results", "--budget=0.000001s")
    report = (project.folder / "export/bug-report.md").read_text()
    assert "WAS NOT TRIED" in report
    assert "units 5, length 7, batch 2" in report


def test_the_program_keeps_its_own_start_up_and_its_children_are_watched(project):
    (project.folder / "sitecustomize.py").write_text("mine = 'my own'")
    project.env["PYTHONPATH"] += f":{project.folder}"
    child = "import torch; torch.nn.RNN(2, 3)(torch.ones(4, 1, 2))"
    code = (
        "import sitecustomize, subprocess, sys;"
        "print(sitecustomize.mine, 'repro/worker' in str(sys.path));"
        f"subprocess.run([sys.executable, '-c', {child!r}], check=True)"
    )
    assert "my own False" in project.watch("-c", code)
    assert shape(project.attempts()[0]["last_call"]) == ("rnn", 1, 2, 3, 1, 4, 1)


def test_scripting_and_a_broken_hook_leave_the_program_alone(project):
    code = """if True:
        import os, sys, torch
        lstm, x = torch.nn.LSTM(2, 3), torch.ones(4, 1, 2)
        net = torch.nn.Sequential(lstm)
        if hasattr(torch.jit, "script"):  # the newest releases lack it
            assert torch.equal(torch.jit.script(net)(x)[0], torch.jit.trace(net, x)(x)[0])
        assert torch.equal(torch.compile(net, backend="eager")(x)[0], lstm(x)[0])
        sys.modules["repro_worker.frameworks.torch.watch"].describe = None
        lstm(x)
        os.closerange(3, 200)
        files = [open(f"file{n}", "w") for n in range(20)]
        torch.optim.SGD(lstm.parameters(), 0.1).step()
    """
    assert "the hook failed (TypeError" in project.watch("-c", code)
    assert not any(file.read_text() for file in project.folder.glob("file*"))


def test_a_program_with_no_rnn_is_supervised_and_told_so(project):
    assert "NO RNN WAS SEEN" in project.watch("-c", "print('hello')")
    out = project.watch(
        "-c",
        "import os; os.abort()",
        options=["--repeat=2", "--write-matrix=m.toml"],
        code=1,
    )
    assert "2 of 2 attempts failed" in out
    assert "m.toml was not written" in out
    assert "there is no script" in project.repro("export", "--run=results")
    project.repro("shrink", "--run=results", code=4)


def test_output_comes_at_once_and_ctrl_c_keeps_the_last_call(project):
    code = "import time, torch; torch.nn.GRU(2, 3)(torch.ones(4, 1, 2));"
    code += "print('::here'); time.sleep(600)"
    process = project.start("watch", "-m", "cpu", "--", sys.executable, "-c", code)
    assert process.stdout.readline() == ":\\:here\n"
    process.terminate()
    assert "it was interrupted" in project.finish(process, 2)
    assert project.attempts()[0]["last_call"]["cell"] == "gru"
    assert project.processes() == []


def test_on_a_card_it_has_the_lease_the_xids_and_no_pass_from_the_cpu(project, gpus):
    project.repro("watch", "--", sys.executable, "-c", "open('gpus/xid0', 'w').write('79')", code=1)
    assert project.attempts()[0]["cause"] == "gpu-lost"
    code = "import torch; torch.nn.GRU(2, 3)(torch.ones(4, 1, 2))"
    assert "ran on the CPU, not the GPU" in project.repro(
        "watch", "--", sys.executable, "-c", code, code=1
    )
