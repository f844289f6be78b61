"""Triage of faults planted under the real CUDA builds."""

from pathlib import Path

from tests.support.project import ROOT
from tests.support.triage import CASE, triage

CASE |= {"steps": 2, "check": False}


def failing(card, **env):
    card.env |= env
    Path(card.env["STANDIN_CARDS"], "count").write_text("2")
    card.matrix(CASE)
    card.run(tier="gpu", code=1)


def test_only_in_cudnn(card):
    failing(card, STANDIN_FAULT="backward:1:5000")
    stops, blame, result = triage(card)
    assert (stops, blame) == ({"cudnn", "tier"}, "cudnn")
    assert result["workaround"]["lines"] == ["torch.backends.cudnn.enabled = False"]
    assert "in 3 of 3 attempts" in card.repro("export", "--run=results")
    report = (card.folder / "export/bug-report.md").read_text()
    for part in ["CUDA_LAUNCH_BLOCKING=1`:", "hiddenSize", "cudnn = false", "cuDNN version"]:
        assert part in report


def test_only_above_a_batch_size(card):
    failing(card, STANDIN_LARGEST_BATCH="1")
    stops, blame, result = triage(card)
    assert (stops, blame) == ({"cudnn", "batch_size", "tier"}, "cudnn")
    assert [e["value"] for e in result["experiments"] if e["change"] == "batch_size"] == [1]


def test_only_on_one_card(card):
    failing(card, STANDIN_FAULT="exit:1:segv")
    card.env["STANDIN_ONLY"] = card.attempts()[0]["stack"]["gpu_uuid"]
    assert triage(card)[:2] == ({"card", "tier"}, "card")


def test_only_in_one_framework(card):
    failing(card, STANDIN_FAULT="exit:1:segv", STANDIN_ONLY="standin-torch")
    assert triage(card)[:2] == ({"framework", "tier"}, "framework")


def test_everywhere(card):
    failing(card, STANDIN_FAULT="exit:1:segv")
    assert triage(card)[:2] == ({"tier"}, "driver")


def test_a_watched_program_runs_without_cudnn_unedited(card, framework):
    program = (
        ROOT / "tests/watch" / ("torch_program.py" if framework == "torch" else "keras_program.py")
    )
    card.env["STANDIN_FAULT"] = "backward:1:5000"
    card.repro("watch", card.pythons[framework], program, code=1)
    card.env["REPRO_CHANGE"] = "cudnn"
    assert "NO CALL WAS SEEN TO GO THROUGH cuDNN" in card.repro(
        "watch", card.pythons[framework], program
    )
