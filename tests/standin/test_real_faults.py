"""A few real releases, which these download. tests/releases has all the others."""

import pytest

from repro.cases.matrix import load_matrix
from repro.common.paths import MATRICES
from tests.support.triage import CASE


@pytest.mark.parametrize("release", ["3.7.0", "3.13.2"])
def test_the_faults_of_a_release_are_found_and_named(online, release):
    cases = [case for case in load_matrix("regressions", ["gpu"]) if case.expect]
    cases = [case for case in cases if case.pins == (f"keras=={release}",)]
    online.run("--matrix=regressions", *(f"--case={case.id}" for case in cases), tier="gpu")
    for case, attempt in zip(cases, online.attempts(), strict=True):
        assert (attempt["excuse"], case.name in attempt["known_faults"]) == ("expected", True)


def test_features_passes_in_torch(card):
    card.run("--matrix=features", "--framework=torch", tier="gpu")


def test_keras_on_torch_cannot_swallow_an_error_of_cudnn(online):
    case = {"model": "rmsprop-120", "batch_size": 2, "units": 4, "seq_length": 5, "steps": 5}
    online.matrix(case | {"env": {"STANDIN_FAULT": "forward:3:5000"}})
    online.run("--framework=keras-torch", tier="gpu", code=1)
    assert "Keras left cuDNN at step 3" in online.attempts()[0]["reason"]


@pytest.mark.parametrize(("release", "cudnn"), [("3.14.0", False), ("3.15.0", True)])
def test_watch_sees_whether_keras_on_torch_keeps_cudnns_result(online, release, cudnn):
    script = MATRICES / "regressions" / "keras-on-torch-no-cudnn.py"
    online.repro(
        "watch", f"--with=keras=={release}", "--", online.pythons["torch"], script, code=1 - cudnn
    )
    assert [call["cudnn"] for call in online.attempts()[0]["calls"]] == [cudnn]


def test_an_older_cudnn_overrides_torchs_pin(online):
    online.matrix(CASE)
    online.run("--with=nvidia-cudnn-cu13==9.20", tier="gpu")
    (attempt,) = online.attempts()
    assert attempt["stack"]["cudnn"] == "9.20.0"
    assert attempt["loaded"] == {"nvidia-cudnn-cu13": "9.20.0.48"}
