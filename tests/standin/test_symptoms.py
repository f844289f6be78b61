"""Each report's symptom, planted in a library call under the real framework."""

from tests.support.project import SMALL

ONE = SMALL | {"model": "rmsprop-120", "steps": 5, "validation_steps": 0}
# The outcome, cause, phase and step. Each step makes one call of each kind.
SYMPTOMS = {
    "backward:3:4000": ("error", "cudnn-internal", "training", 2),
    "backward:1:1002": ("error", "library-mismatch", "training", 0),
    "forward:4:hang": ("hung", "unknown", "training", 3),
    "forward:6:segv": ("crashed", "native-crash", "check", 5),
    "exit:1:segv": ("crashed", "native-crash", "exit", 5),
}


def planted(framework, name, variable="STANDIN_FAULT", **settings):
    return ONE | {"name": name, "framework": framework, "env": {variable: name}} | settings


def by_name(card):
    return {attempt["case"].split("-t")[0]: attempt for attempt in card.attempts()}


def test_each_symptom_is_recorded_and_the_next_case_is_unharmed(card, framework):
    cudnn_8 = "tf216" in card.pythons[framework]
    statuses = {"4000": "4", "1002": "14"} if cudnn_8 else {}
    symptoms = {f[:-4] + statuses.get(f[-4:], f[-4:]): seen for f, seen in SYMPTOMS.items()}
    # torch starts cuDNN as it moves the weights to the card, and TensorFlow in the first step.
    first_use = "startup" if framework == "torch" else "training"
    symptoms["create:1:abort"] = ("crashed", "native-crash", first_use, 0)
    faults = [*symptoms, "backward:3:late719"]
    card.matrix(
        *(planted(framework, f, **{"stall_timeout": 3} if "hang" in f else {}) for f in faults),
        ONE | {"name": "next", "framework": framework},
    )
    assert "FAILED: 7 failed, 1 passed." in card.run(tier="gpu", code=1)
    attempts = by_name(card)
    for fault, expected in symptoms.items():
        assert tuple(map(attempts[fault].get, ("outcome", "cause", "phase", "steps"))) == expected
    late = attempts["backward:3:late719"]
    assert (late["cause"], late["phase"]) == ("launch-failure", "training")
    # TensorFlow aborts from the thread that polls events, which the main thread can outrun.
    assert (late["outcome"], late["steps"]) in {
        "torch": [("error", 2)],
        "tensorflow": [("crashed", 2), ("crashed", 3)],
    }[framework]
    assert attempts["next"]["outcome"] == "passed"
    for attempt in attempts.values():
        stack = attempt["stack"]
        assert (stack["gpu"], stack["driver"]) == ("Fake 1050", "580.65")
        assert stack["framework"].startswith(framework)
        assert stack["cudnn"].startswith("8.9" if cudnn_8 else "9.")
    assert card.processes() == []


def test_a_card_that_others_have_filled(card, gpus, framework):
    for index in "01":
        (gpus / f"used{index}").write_text(
            str({"torch": 2500, "tensorflow": 1500}[framework] << 20)
        )
    large = {"model": "rmsprop-120", "framework": framework, "batch_size": 8192, "check": False}
    card.matrix(large, ONE | {"framework": framework, "check": False})
    card.run(tier="gpu")
    ends = [(attempt["outcome"], attempt["excuse"]) for attempt in card.attempts()]
    assert ends == [("not-run", "too-big"), ("passed", None)]


def test_wrong_answers_are_caught_in_all_that_a_layer_gives(card, framework):
    wrong = {
        "hidden": "final hidden state",
        "cell": "final cell state",
        "d_hidden": "input gradient",
    }
    names = wrong if framework == "torch" else ["cell"]  # each takes another import
    card.matrix(*(planted(framework, name, "STANDIN_WRONG", steps=1) for name in names))
    card.run(tier="gpu", code=1)
    for name, attempt in by_name(card).items():
        assert (attempt["outcome"], attempt["phase"]) == ("wrong-result", "check")
        assert wrong[name] in " ".join(each["where"] for each in attempt["broken"])
