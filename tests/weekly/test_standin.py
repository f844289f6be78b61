"""Over the stand-in, like tests/standin, but too slow for every change."""

import re
import subprocess
import sys

import pytest

from tests.standin.test_symptoms import ONE, by_name, planted
from tests.support.models import CASES, MODELS
from tests.support.project import ROOT


@pytest.mark.parametrize("part", ["first", "basics", "faults"])
def test_the_gpu_check_passes(card, part):
    command = [sys.executable, ROOT / "scripts/gpu_check.py", "--small", f"--part={part}"]
    command.append("--framework=torch")  # test_passes.py has such cases for TensorFlow
    done = subprocess.run(
        [*command, *card.python_options],
        cwd=card.folder,
        env=card.env,
        text=True,
        capture_output=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^([2-9]|\d\d) passed, 0 failed", done.stdout, re.M)


def test_the_models_that_people_have_go_through_cudnn(card, framework):
    card.matrix(*(case | {"framework": framework} for case in CASES), models=MODELS)
    card.run(tier="gpu", code=int(framework == "tensorflow"))
    failed = [a for a in card.attempts() if a["outcome"] != "passed" and not a["excuse"]]
    assert all(attempt["known_faults"] == ["mask-dropped"] for attempt in failed)
    assert sum(a["outcome"] == "passed" for a in card.attempts()) == 6 - len(failed)
    proofs = {a["case"]: a["proof"] for a in card.attempts() if a["outcome"] == "passed"}
    for case, proof in proofs.items():
        assert bool(proof["forward"]) == ("recurrent-dropout" not in case)
        assert proof["backward"] == (0 if "inference" in case else proof["forward"])


def test_without_the_check_a_card_that_computes_nothing_still_fails(card, framework):
    dead = [planted(framework, name, "STANDIN_WRONG") for name in ("everything", "cudnn")]
    card.matrix(*dead, ONE | {"name": "sound", "framework": framework})
    assert "ANSWERS WERE NOT CHECKED (--no-check, or check = false): sound-" in card.run(
        "--no-check", tier="gpu", code=1
    )
    outcomes = {name: attempt["outcome"] for name, attempt in by_name(card).items()}
    assert outcomes == {"everything": "wrong-result", "cudnn": "wrong-result", "sound": "passed"}
