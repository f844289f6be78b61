import json
import random
import re
import signal
import sys
import time

import pytest
from scipy.stats import fisher_exact

from repro.outcomes.vocabulary import Signature
from repro.records.journal import Stack
from repro.search.triage.changes import changes, variants
from repro.search.triage.conclusion import cheapest, conclude
from repro.search.triage.releases import Consent
from repro.search.triage.sanitizer import kernel_in
from repro.search.triage.trial import Arm, Trial, chance_of
from repro.store.state import Experiment, Triage
from tests.support.jobs import case
from tests.support.project import TINY, planted, python
from tests.support.runs import CRASH, attempt


def trial(unchanged, changed, arms=4):
    made = Trial([Arm() for _ in range(arms)], tests=arms)
    made.run(lambda: "shows" if unchanged() else "clears", changed)
    return made


def verdicts(made):
    return [arm.verdict for arm in made.arms]


def test_the_chance_of_whole_passes_is_fishers():
    exact = fisher_exact([[4, 6], [0, 25]], alternative="greater").pvalue
    assert chance_of(25, 4, 10) == pytest.approx(exact)


@pytest.mark.parametrize("rate", [0.1, 0.4, 1])
def test_the_true_change_is_found_and_no_other(rate):
    chance = random.Random(1)

    def changed(number):
        return "shows" if number != 2 and chance.random() < rate else "clears", 1

    found = [verdicts(trial(lambda: chance.random() < rate, changed)) for _ in range(100)]
    assert found.count(["persists", "persists", "stops", "persists"]) >= 95


@pytest.mark.parametrize("failing_attempts", [1, 2, 3, 4])
def test_a_card_that_cools_down_credits_no_change(failing_attempts):
    hot = iter([True] * failing_attempts)
    made = trial(lambda: next(hot, False), lambda _: ("shows" if next(hot, False) else "clears", 1))
    assert "stops" not in verdicts(made)


def test_shorter_attempts_and_more_experiments_need_more_passes():
    def passes(worth, arms):
        return trial(lambda: True, lambda _: ("clears", worth), arms).arms[0].passes

    assert passes(1, 1) < passes(1, 16) < passes(0.1, 16)
    assert trial(lambda: True, lambda _: ("clears", 0.001)).arms[0].verdict == "unclear"


def test_another_failure_is_no_fix_and_a_case_that_passes_gets_no_experiment():
    assert set(verdicts(trial(lambda: True, lambda _: ("other", 1)))) == {"other-failure"}
    assert not trial(lambda: False, None).reproduced


def test_the_likeliest_change_is_confirmed_within_16_attempts():
    made, attempts = Trial([Arm() for _ in range(20)], tests=40), []

    def attempt_of(number=None):
        attempts.append(made.arms[0].verdict)
        return "clears" if number == 0 else "shows"

    made.run(attempt_of, lambda number: (attempt_of(number), 1))
    assert made.arms[0].verdict == "stops"
    assert attempts.count(None) <= 16


@pytest.mark.parametrize(
    ("download", "answer", "allowed", "asked"),
    [
        (None, True, True, 1),
        (None, False, False, 1),
        (True, False, True, 0),
        (False, True, False, 0),
    ],
)
def test_a_download_is_listed_and_asked_for(monkeypatch, download, answer, allowed, asked):
    monkeypatch.setattr("repro.stacks.uv.download_size", lambda *_: 475 * 2**20)
    said, questions = [], []
    consent = Consent(said.append, lambda text: questions.append(text) or answer, download)
    assert consent.to_download(["torch==2.0.1"], "python") == allowed
    assert len(questions) == asked
    assert ("torch==2.0.1: 475" in "".join(said)) == (download is not False)


def tried(failing, **failure):
    failed = attempt(failing.id, **CRASH | failure)
    return {
        own[0].change.key: [each.value for each in own] for own in variants(failing, failed, [])
    }


def test_only_changes_that_apply_are_tried_the_likeliest_first():
    big = case(model="stacked", framework="tensorflow", tier="gpu", batch_size=64, mask="right")
    assert tried(big)["batch_size"] == [32, 8, 1]
    assert set(tried(big, isolation="fork")) == set(changes()) - {"card", "gpus", "with"}
    assert list(tried(big, cause="mask-rejected"))[:2] == ["cudnn", "mask"]
    assert list(tried(big, cause="out-of-memory"))[:2] == ["batch_size", "seq_length"]
    assert not {"cudnn", "tier"} & set(tried(big, outcome="fallback"))
    small = case(model="lstm-256", framework="torch", batch_size=1, dropout=0.0)
    assert set(tried(small)) == {"framework", "seq_length", "units", "cell", "deterministic"}


def test_a_known_faults_fix_is_tried_first_and_another_framework_last():
    failing = case(model="stacked", framework="tensorflow", mask="right")
    failed = attempt(
        failing.id, explained_by=["mask-dropped"], stack=Stack(keras="3.16.0"), **CRASH
    )
    found = [own[0].value for own in variants(failing, failed, [], ["keras==3.15.1"])]
    assert (found[0], found[-1]) == ("keras==3.15.1", "torch")


def test_float32_is_tried_in_place_of_autocast():
    half = case(model="lstm-256", framework="torch", precision="bfloat16", autocast=True)
    assert tried(half)["precision"] == ["float32"]


def experiment(change, verdict, **more):
    counts = {"attempts": 9, "passes": 9, "failures": 0}
    return Experiment(change=change, value=4, on="case", verdict=verdict, **counts, **more)


@pytest.mark.parametrize(
    ("stops", "persists", "blame"),
    [
        ("cudnn tier", "framework card", "cudnn"),
        ("card cudnn tier", "framework", "card"),
        ("framework tier", "cudnn", "framework"),
        ("framework cudnn tier", "", "unknown"),  # the two have different cuDNNs
        ("tier", "cudnn framework card", "driver"),
        ("tier", "cudnn framework", "unknown"),  # there is no second card
        ("tier", "cudnn card", "unknown"),
        ("", "tier cudnn framework", "program"),
        ("cudnn framework", "tier", "framework"),
        ("batch_size", "", "unknown"),
    ],
)
def test_the_conclusion_claims_only_what_was_shown(stops, persists, blame):
    found = Triage(case="c", chased=Signature(), reproduced=True)
    found.experiments = [experiment(key, "stops") for key in stops.split()]
    found.experiments += [experiment(key, "persists") for key in persists.split()]
    assert conclude(found, on_gpu=True, same_cudnn=False, same_model=True).blame == blame


def test_a_pass_on_another_model_of_card_does_not_blame_this_one():
    found = Triage(case="c", chased=Signature(), reproduced=True)
    found.experiments = [experiment("card", "stops")]
    assert conclude(found, on_gpu=True, same_cudnn=True, same_model=False).blame == "unknown"


def test_a_roomier_card_is_not_a_sounder_one():
    found = Triage(case="c", chased=Signature(cause="out-of-memory"), reproduced=True)
    found.experiments = [experiment(key, "stops") for key in ("card", "cudnn", "batch_size")]
    assert conclude(found, on_gpu=True, same_cudnn=True, same_model=True).blame == "program"


def test_the_workaround_keeps_the_model_if_it_can_and_then_is_the_fastest():
    stops = {"units": 0.5, "cudnn": 9.0, "precision": 1.25}
    best = cheapest([experiment(key, "stops", slowdown=x) for key, x in stops.items()], "torch")
    assert (best.change, best.cost[:4]) == ("precision", "1.25")


@pytest.mark.parametrize(
    "place", ["cell<f, 4>(int)+0x490", "0x3b0 in cell<f, 4>(int)", "cell<f, 4>(int)+0x1 in a.cu:7"]
)
def test_the_sanitizers_kernel(place):
    lines = ["Invalid __global__ read of size 4 bytes", f"    at {place}", "    by thread (1,0,0)"]
    assert kernel_in("".join(f"========= {line}\n" for line in lines)) == "cell<f, 4>(int)"


def by_change(result):
    return {each["change"]: each["verdict"] for each in result["experiments"]}


def test_a_real_crash_is_triaged_across_ctrl_c_and_reaches_both_reports(project):
    project.matrix(TINY | {"seq_length": 8, "env": planted("length-7")})
    project.run(code=1)
    journal = next(project.folder.glob("results/*/journal.jsonl"))
    first = project.start("triage", "--run=results", "--program")
    assert "trying" in first.stderr.readline()
    first.send_signal(signal.SIGINT)
    assert "it was interrupted" in project.finish(first, 2)
    result = project.json("triage", "--run=results", "--program")
    assert by_change(result) == {
        **dict.fromkeys(["seq_length", "cell", "framework"], "stops"),
        **dict.fromkeys(["batch_size", "units", "deterministic", "isolation"], "persists"),
    }
    assert result["conclusion"]["blame"] == "framework"
    assert len(project.attempts()) == 1
    project.repro("report", journal.parent, "--html=page.html")
    assert "seq_length = 4" in (project.folder / "page.html").read_text()
    assert "fails as the case did, in 3 of 3" in project.repro("export", "--run=results")
    report = (project.folder / "export/bug-report.md").read_text()
    assert re.match(r"# torch 2\S+: PyTorch LSTM \(batch 2, length 8, units 4\) crashes", report)
    for part in ["seq_length = 4", "PyTorch version:", "nn.LSTM(", 'reproduce.py", line']:
        assert part in report
    assert "repro bisect" not in report
    assert re.search(r"often:\*\* (\d+) failures in \1 attempts", report)
    assert result["workaround"]["cost"].endswith("it fails too soon to be timed")


def test_a_watched_program_is_changed_without_an_edit(project):
    code = "import os, torch; torch.are_deterministic_algorithms_enabled() or os.abort()"
    project.repro("watch", "-m", "cpu", "--", sys.executable, "-c", code, code=1)
    result = project.json("triage", "--run=results", "--program")
    assert by_change(result) == {"deterministic": "stops"}
    said = project.stderr
    assert said.index("rerun your program about") < said.index("trying")
    assert "first answer: deterministic = true stops it" in said
    assert "torch.use_deterministic_algorithms(True)" in result["workaround"]["lines"]


def test_with_no_terminal_a_program_is_not_rerun_unasked(project):
    project.matrix(python("job", "open('checkpoint', 'a').write('x'); exit(1)"))
    project.run(code=1)
    assert "--program" in project.repro("triage", "--run=results", code=5)
    assert (project.folder / "checkpoint").read_text() == "x"


BLOCKS = "import os, time; time.sleep(0.05); os.environ.get('CUDA_LAUNCH_BLOCKING') or os.abort()"


def test_a_command_survives_a_dead_machine(project, gpus):
    (gpus / "count").write_text("2")
    project.matrix(python("job", BLOCKS))
    project.run(tier="gpu", code=1)
    first = project.start("triage", "--run=results", "--program")
    while "CUDA_LAUNCH_BLOCKING" not in first.stderr.readline():
        assert first.poll() is None
    time.sleep(0.1)
    first.kill()
    first.wait()
    result = project.json("triage", "--run=results", "--program")
    persists = dict.fromkeys(["card", "precision", "memory_growth"], "persists")
    assert by_change(result) == {"env": "stops", **persists}
    assert result["workaround"]["lines"] == ["export CUDA_LAUNCH_BLOCKING=1"]
    assert result["next"].startswith("repro watch -- ")


def test_it_stops_at_an_unhealthy_card(project, gpus):
    project.matrix(python("job", "import os; os.abort()"))
    project.run(tier="gpu", code=1)
    (gpus / "corrupt0").write_text("1")
    result = project.json("triage", "--run=results", "--program", code=5)
    assert "is out of the run" in result["stopped"]
    assert (result["finished"], result["experiments"]) == (False, [])


def test_an_illegal_access_gets_one_attempt_under_the_sanitizer(project, gpus):
    tool = project.folder / "compute-sanitizer"
    said = "echo $2 $3 $4 $PYTORCH_NO_CUDA_MEMORY_CACHING $TF_GPU_ALLOCATOR"
    tool.write_text(f"#!/bin/sh\n{said} >> {tool}.runs\necho '=========     at guilty(int)+0x10'")
    tool.chmod(0o755)
    project.env["PATH"] += f":{project.folder}"
    project.matrix(python("job", "exit('CUDA error: an illegal memory access was encountered')"))
    project.run(tier="gpu", code=1)
    assert project.json("triage", "--run=results", "--program")["kernel"] == "guilty(int)"
    assert (
        tool.with_suffix(".runs").read_text()
        == "--report-api-errors=no --launch-timeout=0 --target-processes=all 1 cuda_malloc\n"
    )


def test_a_failure_that_has_gone_and_a_run_with_none(project):
    project.matrix({"name": "job", "command": ["test", "-e", "mended"]})
    project.run(code=1)
    (project.folder / "mended").touch()
    assert "did not fail in this way again" in project.repro(
        "triage", "--run=results", "--program", code=1
    )
    (project.folder / "mended").unlink()  # a finished triage is not replayed
    assert json.loads(project.repro("triage", "--run=results", "--program", "--json"))["reproduced"]
    assert "stopped before" in project.repro(
        "triage", "--run=results", "--program", "--budget=0.000001s", code=5
    )
    (kept,) = project.folder.glob("results/*/triage/*/triage.json")
    assert json.loads(kept.read_text())["finished"]
    (project.folder / "mended").touch()
    project.run()
    project.repro("triage", "--run=results", "--program", code=4)
    assert "no case failed" in project.stderr
