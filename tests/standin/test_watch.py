"""`repro watch` on the CUDA builds."""

import subprocess
import sys
from pathlib import Path

from tests.support.project import ROOT

PROGRAMS = {"torch": "torch_program.py", "tensorflow": "keras_program.py"}
ONE_CALL = """
import sys
from ctypes import *
cudnn, handle, none = CDLL(sys.argv[1]), create_string_buffer(1 << 16), c_size_t(0)
rnn, data = c_void_p(), c_void_p()
cudnn.cudnnCreateRNNDescriptor(byref(rnn))
cudnn.cudnnCreateRNNDataDescriptor(byref(data))
cudnn.cudnnSetRNNDescriptor_v8(rnn, 0, 3, 2, 1, 0, 0, 0, 0, 7, 24, 24, 2, none, 1)
cudnn.cudnnSetRNNDataDescriptor(data, 0, 0, 50, 3, 7, (c_int * 3)(50, 50, 41), none)
cudnn.cudnnRNNForward(handle, rnn, 1, none, data, *[none] * 15)
"""


def watch(card, framework, code):
    program = ROOT / "tests/watch" / PROGRAMS[framework]
    return card.repro(
        "watch", "--no-check", "--write-matrix=m.toml", card.pythons[framework], program, code=code
    )


def test_it_says_which_calls_cudnn_took_and_why_not(card, framework):
    assert "PASSED on the GPU" in watch(card, framework, 0)
    (attempt,) = card.attempts()
    first, second, *_ = attempt["calls"]
    assert (first["cudnn"], first["precision"], first["device"]) == (True, "tf32", "gpu")
    assert (
        second["why_not"]
        == {"torch": None, "tensorflow": "the layer has activation=relu"}[framework]
    )
    assert all(attempt["stack"][part] for part in ("cudnn", "cublas", "driver", "framework"))


def test_a_fault_in_cudnn_becomes_a_case_that_fails_alike(card, framework):
    card.env["STANDIN_FAULT"] = "backward:3:5000"
    assert "Launches are asynchronous" in watch(card, framework, 1)
    assert card.attempts()[0]["cause"] == "cudnn-execution"
    card.run(tier="gpu", code=1)
    assert card.attempts()[0]["cause"] == "cudnn-execution"


def test_real_cudnns_log_gives_the_last_call(card, framework):
    """The stand-in answers the RNN calls, so this one is made to the real library itself."""
    log = {"CUDNN_LOGLEVEL_DBG": "3", "CUDNN_LOGINFO_DBG": "1", "CUDNN_LOGDEST_DBG": "cudnn.log"}
    (library,) = (
        Path(card.pythons[framework]).parents[1].glob("lib/*/*/nvidia/cudnn/lib/libcudnn.so.?")
    )
    subprocess.run([sys.executable, "-c", ONE_CALL, library], cwd=card.folder, env=log, check=True)
    shape = card.json("explain", "cudnn.log", "--write-matrix=m.toml")["shape"]
    assert list(shape.values()) == ["gru", 2, 7, 24, 2, 50, 3]


def test_a_fault_in_the_first_layers_backward_pass_is_not_put_on_the_second(card):
    card.env["STANDIN_FAULT"] = "backward:2:5000"
    code = (
        "import torch; from torch import nn; x = torch.ones(5, 2, 3).cuda();"
        "nn.GRU(4, 6).cuda()(nn.LSTM(3, 4).cuda()(x)[0])[0].sum().backward()"
    )
    out = card.repro("watch", "--", card.pythons["torch"], "-c", code, code=1)
    assert card.attempts()[0]["last_call"]["cell"] == "lstm"
    assert "Its backward pass was running" in out


PARALLEL = """
import os, sys, torch
class Net(torch.nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]
model = torch.nn.DataParallel(Net(3, 4, batch_first=True).cuda())
model(torch.ones(6, 5, 3)).sum().backward()
print("visible:", os.environ.get("CUDA_VISIBLE_DEVICES"))
open(sys.argv[1], "w").write("79")
"""


def test_watch_leaves_every_card_to_the_program_and_watches_them_all(card, gpus):
    command = [card.pythons["torch"], "-c", PARALLEL]
    assert "visible: None" in card.repro("watch", "--", *command, gpus / "xid1", code=1)
    (attempt,) = card.attempts()
    assert ({call["batch_size"] for call in attempt["calls"]}, attempt["gpu"]["xids"]) == (
        {3},
        [79],
    )
    case = {"command": [*command, "unused"], "watch": True}
    card.matrix(case | {"name": "one"}, case | {"name": "all", "gpus": "all"})
    card.run(tier="gpu")
    assert [attempt["calls"][0]["batch_size"] for attempt in card.attempts()] == [6, 3]


def test_a_program_that_makes_no_call_has_not_passed_on_the_gpu(card):
    assert "PASSED: 1 passed. No recurrent call" in card.repro("watch", "--", "true")
