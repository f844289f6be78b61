"""A signature's advice, in the words of one framework and with one log's versions."""

import contextlib
import re

import msgspec

from repro.diagnosis.clues import Clues
from repro.diagnosis.signatures import LogSignature, Next, table
from repro.vocabulary import Cause

COMMANDS: dict[Next, str] = {
    "doctor": "repro doctor",
    "watch": "repro watch -- python train.py",
    "triage": "repro watch -- python train.py, then repro triage --run results",
    "bisect": "repro bisect start --package NAME --good V --bad V",
}
_ONLY_FOR = re.compile(r"([a-z\d]+): ")
_LIBRARY = re.compile(r"(?:lib)?(cudnn|cublas|cudart)\w*?(?:\.so\.|64_)(\d+)")


def usual_signature(cause: Cause) -> LogSignature:
    """For a cause that is known without a log."""
    return [each for each in table().signatures if each.cause == cause and each.advice][-1]


def steps(signature: LogSignature, clues: Clues) -> list[str]:
    words = {name: value for name, value in msgspec.structs.asdict(clues).items() if value}
    for name, phrase in table().phrases.items():
        words[name] = phrase.get(clues.framework or "") or phrase["other"]
    words |= _provider(clues.library or "")
    found = []
    for line in signature.advice:
        for step in table().lists[line[1:]] if line.startswith("@") else [line]:
            if only := _ONLY_FOR.match(step):
                if only[1] not in (clues.framework, "windows" if clues.windows else "linux"):
                    continue
                step = step[only.end() :]
            with contextlib.suppress(KeyError):
                found.append(step.format_map(words))
    return found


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
