"""The one function that gives outcomes, called directly."""

from dataclasses import replace

import pytest

from repro.judge.judge import judge
from repro.outcomes.vocabulary import Signature
from repro.records.journal import Attempt, GpuReadings, Sample
from repro.records.observed import CutOff, Exited, Lost, Observed, TimedOut, Told
from repro.worker.protocol import Proof, Stopped
from tests.support.jobs import case

MODEL = {"model": "rmsprop-120", "framework": "torch", "steps": 100, "tier": "gpu"}
COMMAND = {"name": "job", "command": ["x"], "progress": r"(\d+)", "steps": 100}
DONE = Told(steps=100, phase="exit", proof=Proof("gpu", 2, 2, 2), finished=True)
MIDWAY = Told(steps=40, phase="training")
LEAKING = [Sample(step, step, None, step << 20, None) for step in range(1, 101)]
OOM = b"torch.OutOfMemoryError: CUDA out of memory"


def judged(end=None, told=DONE, settings=MODEL, baseline=(), **observed):
    started = Attempt(id="a", case="c", outcome="lost")
    return judge(started, case(**settings), Observed(end or Exited(0), told, **observed), baseline)


def test_a_pass():
    attempt = judged()
    assert (attempt.outcome, attempt.cause, attempt.ending) == ("passed", "none", "exit 0")
    assert not attempt.fails_run


@pytest.mark.parametrize(
    ("lack", "outcome", "reason"),
    [
        ({"finished": False}, "incomplete", "before it said that it had finished"),
        ({"steps": 99}, "incomplete", "at step 99 of 100"),
        ({"proof": None}, "fallback", "no proof"),
        ({"proof": Proof("cpu", 2, 0, 0)}, "fallback", "ran on the CPU"),
        ({"proof": Proof("gpu", 2, 1, 1)}, "fallback", "1 went through cuDNN"),
        ({"proof": Proof("gpu", 2, 2, 0)}, "fallback", "0 backward"),
        ({"proof": Proof("gpu", 0, 0, 0)}, "fallback", "of 0 recurrent calls"),
        ({"samples": LEAKING}, "leaked", "device memory grows"),
        ({"stopped": Stopped("wrong-result", "off by 1", "check")}, "wrong-result", "off by 1"),
    ],
)
def test_a_pass_needs_every_part(lack, outcome, reason):
    attempt = judged(told=replace(DONE, **lack))
    assert (attempt.outcome, attempt.fails_run) == (outcome, True)
    assert reason in attempt.reason


def test_a_control_must_not_use_cudnn():
    control = MODEL | {"cudnn": False}
    assert judged(settings=control).outcome == "fallback"
    assert (
        judged(told=replace(DONE, proof=Proof("gpu", 2, 0, 0)), settings=control).outcome
        == "passed"
    )


@pytest.mark.parametrize(
    ("end", "outcome", "ending", "cause"),
    [
        (Exited(3), "error", "exit 3", "unknown"),
        (Exited(-11), "crashed", "SIGSEGV", "native-crash"),
        (TimedOut("stall", 60), "hung", "stall timeout", "unknown"),
        (TimedOut("stall", 60, 19), "hung", "stall timeout after SIGSTOP", "unknown"),
        (Lost("the machine died"), "lost", None, "unknown"),
        (CutOff("it was interrupted"), "not-run", None, "none"),
    ],
)
@pytest.mark.parametrize("settings", [MODEL, COMMAND], ids=["model", "command"])
def test_no_other_end_is_a_pass_even_after_the_last_step(settings, end, outcome, ending, cause):
    attempt = judged(end, settings=settings)
    assert (attempt.outcome, attempt.ending, attempt.cause) == (outcome, ending, cause)
    assert attempt.fails_run


@pytest.mark.parametrize(
    ("seen", "outcome", "cause"),
    [
        ({"gpu": GpuReadings(xids=[31])}, "error", "illegal-access"),
        ({"gpu": GpuReadings(lost="GPU is lost")}, "error", "gpu-lost"),
        ({"gpu": GpuReadings(ecc_uncorrected=1)}, "error", "hardware"),
        ({"survived": True}, "hung", "unknown"),
        ({"gpu": GpuReadings(excused_xids=[45], ecc_corrected=1)}, "passed", "none"),
    ],
)
def test_what_the_card_and_the_system_hold_against_it(seen, outcome, cause):
    attempt = judged(**seen)
    assert (attempt.outcome, attempt.cause) == (outcome, cause)


def test_only_a_budget_lets_a_model_stop_early():
    attempt = judged(told=replace(DONE, steps=40), may_stop_early=True)
    assert (attempt.outcome, attempt.cut_short) == ("passed", True)
    assert judged(told=replace(DONE, steps=0), may_stop_early=True).outcome == "incomplete"
    assert judged(told=MIDWAY, settings=COMMAND, may_stop_early=True).outcome == "incomplete"


def test_our_own_signals_are_no_evidence():
    attempt = judged(TimedOut("stall", 1), output=b"Fatal Python error: Aborted", evidence=b"")
    assert attempt.cause == "unknown"
    assert "Aborted" in attempt.tail


def test_an_excuse_covers_only_its_own_failure():
    expecting = MODEL | {"expect": "out-of-memory"}
    assert judged(Exited(1), MIDWAY, expecting, output=OOM).excuse == "expected"
    assert judged(Exited(-11), MIDWAY, expecting, output=OOM).excuse is None
    assert (
        judged(Exited(1), MIDWAY, expecting, output=OOM, gpu=GpuReadings(xids=[31])).excuse is None
    )

    known = [Signature("crashed", "native-crash", "SIGABRT", "training")]
    assert judged(Exited(-6), MIDWAY, baseline=known).excuse == "baseline"
    assert judged(Exited(-9), MIDWAY, baseline=known).excuse is None
    lost = judged(Lost("gone"), MIDWAY)
    assert judged(Lost("gone"), MIDWAY, baseline=[lost.signature]).excuse is None


def test_a_release_that_lacks_a_setting_is_left_out():
    lacking = Told(stopped=Stopped("not-run", "no float16", "startup"))
    assert judged(told=lacking).excuse == "unsupported"
    assert judged(Exited(-11), lacking).fails_run


ILLEGAL = b"CUDA error: an illegal memory access was encountered\n"


@pytest.mark.parametrize("end", [Exited(0), CutOff("it was interrupted")])
@pytest.mark.parametrize("settings", [MODEL, COMMAND], ids=["model", "command"])
def test_a_fault_that_it_showed_counts_however_it_went_on(end, settings):
    for seen, cause in [
        ({"output": ILLEGAL}, "illegal-access"),
        ({"output": OOM + b"\n" + ILLEGAL}, "illegal-access"),
        ({"output": b"CUDNN_STATUS_EXECUTION_FAILED"}, "cudnn-execution"),
        ({"gpu": GpuReadings(xids=[79])}, "gpu-lost"),
    ]:
        attempt = judged(end, settings=settings, **seen)
        assert (attempt.outcome, attempt.cause, attempt.fails_run) == ("error", cause, True)
    assert not judged(end, settings=settings, output=OOM).failed


def test_a_wrong_result_survives_an_interruption():
    told = replace(DONE, stopped=Stopped("wrong-result", "off by 1", "check"))
    assert judged(CutOff("it was interrupted"), told).outcome == "wrong-result"


def test_a_card_that_could_not_be_used_fails_only_the_gpu_tier():
    warning = b"UserWarning: The NVIDIA driver on your system is too old"
    assert judged(settings=COMMAND, output=warning).outcome == "passed"
    assert judged(settings=COMMAND | {"tier": "gpu"}, output=warning).cause == "driver-mismatch"


@pytest.mark.parametrize(
    ("code", "output", "excused"),
    [
        (127, b"error: cannot start 'x': No such file or directory", False),
        (2, b"python: can't open file 'trian.py': [Errno 2] No such file or directory", False),
        (1, b"python: No module named trian", False),
        (1, b"ValueError: as expected", True),
    ],
)
def test_nothing_excuses_a_program_that_is_not_there(code, output, excused):
    attempt = judged(Exited(code), Told(), COMMAND | {"expect": "error"}, output=output)
    assert bool(attempt.excuse) == excused
    known = judged(Exited(code), Told(), COMMAND, [attempt.signature], output=output)
    assert bool(known.excuse) == excused
