"""The other commands, on the CUDA builds."""

import re
from pathlib import Path

from repro.diagnosis.diagnose import diagnose


def test_the_doctor_sees_the_real_cudnn_and_an_old_card(card, gpus):
    report = card.json("doctor", *card.python_options)
    assert all("reproduced by" in each["message"] for each in report["findings"])  # of Keras
    for environment in report["environments"].values():
        assert "site-packages/nvidia/cudnn/lib/libcudnn_adv" in environment["files"]
    new_cudnn = sum(each["cudnn"].startswith("9.") for each in report["environments"].values())

    (gpus / "count").write_text("1")
    (gpus / "capability0").write_text("37")
    findings = card.json("doctor", *card.python_options, code=1)["findings"]
    findings = [each for each in findings if each["severity"] != "warning"]
    said = "\n".join(finding["message"] for finding in findings)
    assert {finding["cause"] for finding in findings} == {"unsupported-gpu"}
    assert re.search(r"tensorflow: no code for .* sm_80.*compute_90", said)
    assert "torch: no code for" in said
    assert said.count("9.11 dropped such cards") == new_cudnn


def test_each_status_in_cudnns_header_has_the_cause_of_its_name(card, framework):
    environment = Path(card.pythons[framework]).parents[1]
    headers = environment.glob("lib/*/site-packages/nvidia/cudnn/include/cudnn_*.h")
    text = "".join(header.read_text() for header in headers)
    statuses = set(re.findall(r"(CUDNN_STATUS_\w+)(?: CUDNN_DEPRECATED_ENUM)? += ([1-9]\d*)", text))
    assert len(statuses) >= 14
    for name, number in statuses:
        by_number = diagnose([f"<unknown cudnn status: {number}>".encode()]).cause
        assert by_number == diagnose([name.encode()]).cause, name


def test_the_doctor_knows_that_tensorflow_has_no_code_for_an_rtx_50(card, gpus):
    (gpus / "capability0").write_text("120")
    findings = card.json("doctor", *card.python_options, code=1)["findings"]
    (fault,) = [each for each in findings if each["severity"] == "fault"]
    assert fault["message"].startswith("tensorflow: no machine code for Fake 1050")
