"""Triage of faults planted under the real CUDA builds."""

from tests.support.project import ROOT
from tests.support.triage import failing, triage


def test_only_in_cudnn(card):
    card.pythons = {"torch": card.pythons["torch"]}
    failing(card, STANDIN_FAULT="backward:1:5000")
    stops, blame, result = triage(card)
    assert (stops, blame) == ({"cudnn", "tier"}, "cudnn")
    assert result["workaround"]["lines"] == ["torch.backends.cudnn.enabled = False"]
    assert "in 3 of 3 attempts" in card.repro("export", "--run=results")
    report = (card.folder / "export/bug-report.md").read_text()
    for part in ["CUDA_LAUNCH_BLOCKING=1`:", "hiddenSize", "cudnn = false", "cuDNN version"]:
        assert part in report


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
