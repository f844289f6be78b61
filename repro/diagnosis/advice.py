"""A symptom's advice, in the words of one framework and with one log's versions."""

import contextlib
import re
from collections.abc import Collection, Iterator

import msgspec

from repro.common.versions import release
from repro.diagnosis.clues import Clues
from repro.diagnosis.symptoms import Next, Symptom, table
from repro.outcomes.vocabulary import Cause

COMMANDS: dict[Next, str] = {
    "doctor": "repro doctor",
    "watch": "repro watch -- python train.py",
    "triage": "repro watch -- python train.py, then repro triage --run results",
    "bisect": "repro bisect start --package NAME --good V --bad V",
}
_CONDITIONS = re.compile(r"((?:!?[a-z\d_]+, )*!?[a-z\d_]+): ")
_MOST_STEPS = 3
_LIBRARY = re.compile(r"(?:lib)?(cudnn|cublas|cudart)\w*?(?:\.so\.|64_)(\d+)")


def usual_symptom(cause: Cause) -> Symptom:
    """For a cause that is known without a log."""
    usual = [each for each in table().symptoms if each.advice and not each.name]
    return [each for each in usual if each.cause == cause][-1]


def steps(symptom: Symptom, clues: Clues, signs: Collection[str] = ()) -> list[str]:
    """The first few that nothing rules out. `signs` are the conditions known to hold."""
    words = {name: value for name, value in msgspec.structs.asdict(clues).items() if value}
    for name, phrase in table().phrases.items():
        words[name] = phrase.get(clues.framework or "") or phrase["other"]
    words |= _provider(clues.library or "")
    holding = {*signs, *_from_clues(clues)}
    found = []
    for conditions, step in conditional_steps(symptom):
        if all((each.lstrip("!") in holding) != each.startswith("!") for each in conditions):
            with contextlib.suppress(KeyError):
                found.append(step.format_map(words))
    return found[:_MOST_STEPS]


def conditional_steps(symptom: Symptom) -> Iterator[tuple[list[str], str]]:
    for line in symptom.advice:
        for step in table().lists[line[1:]] if line.startswith("@") else [line]:
            only = _CONDITIONS.match(step)
            yield (only[1].split(", "), step[only.end() :]) if only else ([], step)


def size_signs(seq_length: int | None, batch_size: int | None, width: int) -> set[str]:
    """`width` is the inputs and units of one time step."""
    holds = {
        "batch_of_1": batch_size == 1,
        "short": seq_length and seq_length <= 65_535,
        "small": seq_length and batch_size and seq_length * batch_size * width < 2**22,
    }
    return {name for name, value in holds.items() if value}


def _from_clues(clues: Clues) -> Iterator[str]:
    yield "windows" if clues.windows else "linux"
    yield from filter(None, [clues.framework])
    if release(clues.driver) >= (461, 40):
        yield "new_driver"
    if () < release(clues.capability) < (7, 5):
        yield "old_card"


def numbered(steps: list[str]) -> str:
    return "\n".join(f"{n}. {step}" if steps[1:] else step for n, step in enumerate(steps, 1))


def _provider(library: str) -> dict[str, str]:
    if not (parts := _LIBRARY.match(library)):
        return {}
    if parts[1] == "cudnn":
        wheel = {"wheel": f"nvidia-cudnn-cu12=={parts[2]}.*"} if int(parts[2]) >= 8 else {}
        return {"needs": f"cuDNN {parts[2]}", **wheel}
    major, name = parts[2][:2], "cublas" if parts[1] == "cublas" else "cuda-runtime"
    wheel = {"wheel": f"nvidia-{name}-cu{major}"} if major in ("11", "12") else {}
    return {"needs": f"CUDA {major}" if int(major) > 9 else "an old CUDA", **wheel}
