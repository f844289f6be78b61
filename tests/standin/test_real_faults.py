"""Real faults of Keras. tests/weekly has the other releases."""

from pathlib import Path

from repro.cases.matrix import load_matrix


def test_the_faults_of_a_release_are_found_and_named(online):
    cases = [case for case in load_matrix("regressions", ["gpu"]) if case.expect]
    cases = [case for case in cases if case.pins == ("keras==3.13.2",) and not case.law]
    online.run("--matrix=regressions", *(f"--case={case.id}" for case in cases), tier="gpu")
    for case, attempt in zip(cases, online.attempts(), strict=True):
        assert (attempt["excuse"], case.name in attempt["known_faults"]) == ("expected", True)


def test_keras_on_torch_cannot_swallow_an_error_of_cudnn(online):
    case = {"model": "rmsprop-120", "batch_size": 2, "units": 4, "seq_length": 5, "steps": 5}
    online.matrix(case | {"env": {"STANDIN_FAULT": "forward:3:5000"}})
    online.run("--framework=keras-torch", tier="gpu", code=1)
    assert "Keras left cuDNN at step 3" in online.attempts()[0]["reason"]


def test_a_record_shows_that_an_upgrade_changes_a_programs_answers(online):
    online.env["KERAS_BACKEND"] = "torch"
    command = "--", online.pythons["torch"], Path(__file__).with_name("masked_program.py")
    online.repro(
        "watch", "--record", "--no-check", "--with=keras==3.15.1", "--results=old", *command
    )
    online.repro("watch", "--against=old", "--no-check", *command, code=1)
    assert "upper" in online.attempts()[0]["reason"]
