"""Real cuDNN wheels in place of a framework's own. These download."""

import pytest

from tests.support.triage import CASE, triage


@pytest.fixture
def online(online):
    online.env |= {"STANDIN_FAULT": "backward:1:5000", "STANDIN_FROM_CUDNN": "92200"}
    online.matrix(CASE)
    online.pythons.pop("keras-torch")
    yield online
    online.repro("cache", "--clear")


def test_another_cudnn_under_tensorflow(online):
    online.matrix(CASE | {"framework": ["tensorflow", "torch"]})
    assert "torch does not use" in online.run("--with=nvidia-cudnn-cu12==9.20", tier="gpu")
    assert online.attempts()[0]["stack"]["cudnn"] == "9.20.0"


def test_bisect_finds_the_release_that_brought_the_fault(online):
    online.repro("bisect", "start", "--package=nvidia-cudnn-cu13", "--good=9.20", "--bad=9.23")
    result = online.json("bisect", "run", "--matrix=m.toml", *online.python_options)
    assert result["first_bad"].startswith("9.22.0")


def test_triage_finds_that_the_previous_cudnn_stops_it(online):
    online.env["STANDIN_FROM_CUDNN"] = "92400"
    online.run("--with=nvidia-cudnn-cu13==9.23.2.1", "--results=fills-the-cache", tier="gpu")
    online.run(tier="gpu", code=1)
    stops, blame, result = triage(online, "--no-download")  # another torch would be gigabytes
    assert ("with" in stops, blame) == (True, "cudnn")
    assert "--package=nvidia-cudnn-cu13" in result["next"]


def test_bisect_skips_a_cudnn_that_tensorflow_refuses(online):
    online.matrix(CASE | {"framework": "tensorflow"})
    out = online.run("--with=nvidia-cudnn-cu12==9.9", tier="gpu", code=1)
    assert "it was built with cuDNN 9.10, and refuses 9.9.0" in out
    assert not any(attempt["log"] for attempt in online.attempts())
    (online.folder / "versions").write_text("9.9\n9.10\n9.11")
    online.repro("bisect", "start", "versions", "--find=fix")
    online.repro("bisect", "record", "9.9", "--run=results")
    assert "skipped" in online.stderr


def test_an_older_cudnn_overrides_torchs_pin(online):
    online.run("--with=nvidia-cudnn-cu13==9.20", tier="gpu")
    (attempt,) = online.attempts()
    assert attempt["stack"]["cudnn"] == "9.20.0"
    assert attempt["loaded"] == {"nvidia-cudnn-cu13": "9.20.0.48"}
