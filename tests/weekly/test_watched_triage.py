"""Triage of faults planted under the real CUDA builds."""

from tests.support.project import ROOT


def test_a_watched_program_runs_without_cudnn_unedited(card, framework):
    program = (
        ROOT / "tests/watch" / ("torch_program.py" if framework == "torch" else "keras_program.py")
    )
    card.env["STANDIN_FAULT"] = "backward:1:5000"
    card.repro("watch", "--no-check", card.pythons[framework], program, code=1)
    card.env["REPRO_CHANGE"] = "cudnn"
    assert "NO CALL WAS SEEN TO GO THROUGH cuDNN" in card.repro(
        "watch", "--no-check", card.pythons[framework], program
    )
