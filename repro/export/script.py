"""The text of a script: for a model, for a captured call, or with the worker's own files."""

import json
import os
import pprint
import re
from collections.abc import Callable
from dataclasses import replace

from repro.cases.case import Case
from repro.cases.variables import changes_behaviour, decides_what_loads, is_secret
from repro.common.errors import InputError
from repro.common.paths import PACKAGE
from repro.common.versions import as_pins, by_name, release
from repro.outcomes.vocabulary import Framework
from repro.records.journal import Attempt, Stack
from repro.report.rendering import render
from repro.stacks.builds import rules
from repro.stacks.overlay import computing_package
from repro.stacks.setup import TORCH_INDEX
from repro.worker.frameworks import TRAITS, builder_of
from repro.worker.frameworks.builder import NEWEST, Builder
from repro.worker.job import Job, changed
from repro.worker.tolerance import BOUNDS

_NOT_FOR_A_MODEL = ("watch", "launch", "survey", "replaced")
_REPEATS = """data = {{name: np.random.randn(*shape).astype("float32") for name, shape in {}}}
first = [numpy(each) for each in run(data)]
for step in range(2, {} + 2):
    print("step", step)
    if not all(abs(a - numpy(b)).max() <= {} * abs(a).max() for a, b in zip(first, run(data))):
        sys.exit("wrong-result: the same call gave another result")"""


def head(case: Case, framework: Framework, stack: Stack, clean: Callable[[str], str] = str) -> str:
    """`clean` removes user and host names from the variables."""
    variables = TRAITS[framework].script_variables | _variables(case, clean)
    if case.tier == "cpu":
        variables["CUDA_VISIBLE_DEVICES"] = "-1"
    versions = versions_of(framework, stack)
    return render(
        "head.py.jinja",
        "repro.export",
        metadata=_metadata(case, framework, stack, versions),
        versions=versions,
        variables=variables,
        in_home=[k for k, v in variables.items() if v != case.env.get(k) and "~" in v],
        restarts=any(key.startswith(("LD_", "PYTHON", "MALLOC_")) for key in case.env),
    )


def versions_of(framework: Framework, stack: Stack) -> dict[str, str]:
    """By package. Keras 2 came with TensorFlow, and an index has no build such as +cpu."""
    keras = stack.keras if not (stack.keras or "2.").startswith("2.") else None
    found = {TRAITS[framework].package: stack.release, "keras": keras}
    return {name: version.partition("+")[0] for name, version in found.items() if version}


def _metadata(
    case: Case, framework: Framework, stack: Stack, versions: dict[str, str]
) -> list[str]:
    traits = TRAITS[framework]
    extras = {b.framework: f"[{b.extra}]" for b in rules().builds if b.extra and case.tier == "gpu"}
    pins = by_name(case.pins) | stack.pins
    exact = {name: version.partition("+")[0] for name, version in pins.items()} | versions
    needed = [
        name + extras.get(name, "") + (f"=={exact[name]}" if name in exact else "")
        for name in dict.fromkeys([traits.package, *traits.also_needs, *versions, "numpy"])
    ]
    # A framework may ask for other releases of these.
    others = {n: v for n, v in pins.items() if n not in versions and not computing_package(n)}
    overrides = as_pins(_libraries(stack) | others if case.tier == "gpu" else others)
    settings = [f"override-dependencies = {json.dumps(overrides)}"] * bool(overrides)
    if build := re.fullmatch(r".+\+(cu\d+)", stack.release or ""):
        needed[0] = f"{traits.package}=={build[0]}"
        url = f"{TORCH_INDEX}/{build[1]}"
        settings.append(f'index = [{{ name = "builds", url = "{url}", explicit = true }}]')
        settings.append(f'sources = {{ {traits.package} = {{ index = "builds" }} }}')
    python = re.match(r"\d+\.\d+", stack.python or "")
    lines = [f'requires-python = "=={python[0]}.*"'] if python else []
    lines.append(f"dependencies = {json.dumps(needed)}")
    return lines + ["[tool.uv]"] * bool(settings) + settings


def _libraries(stack: Stack) -> dict[str, str]:
    """The wheels of those that loaded. A wheel's version has one more number than its library's."""
    cuda = (stack.cuda or "").partition(".")[0]
    loaded = {f"nvidia-cudnn-cu{cuda}": stack.cudnn}
    loaded["nvidia-cublas" + f"-cu{cuda}" * (cuda in ("11", "12"))] = stack.cublas
    has_wheels = release(cuda) >= (11,) and (stack.os or "Linux").startswith("Linux")
    return {name: f"{version}.*" for name, version in loaded.items() if version and has_wheels}


def _variables(case: Case, clean: Callable[[str], str]) -> dict[str, str]:
    """Without secrets. Those that the libraries read keep their meaning, names and all."""
    home, variables = os.path.expanduser("~"), {}
    for name, value in case.env.items():
        if is_secret(name, value):
            continue
        if decides_what_loads(name) or changes_behaviour(name):
            parts = value.split(os.pathsep)
            homed = ["~" + p[len(home) :] if p.startswith(home + os.sep) else p for p in parts]
            variables[name] = os.pathsep.join(homed)
        else:
            variables[name] = clean(value)
    return variables


def job_of(case: Case) -> Job:
    if not case.training:
        raise InputError(
            f"{case.id} is a command, which is a script already; use `repro watch` on it"
        )
    if case.unsupported:
        raise InputError(f"{case.id} cannot run: {case.unsupported}")
    return case.training


def training_lines(case: Case, attempt: Attempt | None = None) -> list[str]:
    """`attempt` gives the release of Keras, and what the script must look for."""
    job, stack = job_of(case), attempt.stack if attempt else Stack()
    # Before 2.6, Keras was no package of its own, and had TensorFlow's release.
    builder = builder_of(job, release(stack.keras or stack.release) or NEWEST)
    lines = [*builder.imports(), *builder.settings(), *builder.whole(), *builder.batches()]
    if attempt and "laps" in attempt.properties:
        return [*builder.imports(), *builder.settings(), *_repeats(builder)]
    if attempt and attempt.outcome == "fallback":
        asked = job.cudnn and job.tier == "gpu"
        said = f"fallback: the graph that trains has {'no' if asked else 'an'} operation of cuDNN"
        return [*lines, *builder.proof(), f"if through_cudnn != {asked}: sys.exit({said!r})"]
    return lines + builder.loop(bool(attempt and "loss-possible" in attempt.properties))


def _repeats(builder: Builder) -> list[str]:
    """One call of the first recurrent layer, made again and again."""
    job, places = builder.job, (builder.model.batch_size, builder.model.seq_length)
    layer, width = next(pair for pair in job.model.with_inputs() if pair[0].is_recurrent)
    layer, shapes = replace(layer.without_dropout(), stateful=False), {"x": (*places, width)}
    shapes |= {} if job.inference else {"gradient_0": (*places, layer.width)}
    loop = _REPEATS.format(list(shapes.items()), job.steps, BOUNDS["gradient"][job.precision][0])
    return [*builder.layer_test(layer, width, shapes), *builder.as_graph(), *loop.splitlines()]


def short_script(head: str, lines: list[str]) -> str:
    return head + "\n".join([*lines, 'print("finished")\n'])


def long_script(case: Case, stack: Stack, clean: Callable[[str], str] = str) -> str:
    job, files = job_of(case), {}
    for path in sorted((PACKAGE / "worker").rglob("*.py")):
        name = path.relative_to(PACKAGE)
        if not any(part.startswith(_NOT_FOR_A_MODEL) for part in name.parts):
            files[name.as_posix()] = path.read_text(encoding="utf-8")
    literal = pprint.pformat(changed(job.with_model(source="")), sort_dicts=False, compact=True)
    body = render("long.py.jinja", "repro.export", name=clean(case.id), job=literal, files=files)
    return head(case, job.framework, stack, clean) + body
