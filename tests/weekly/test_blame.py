"""Whom triage blames for faults planted under the real CUDA builds."""

from tests.support.triage import failing, triage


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
