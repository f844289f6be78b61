"""Turn the options into what is to be run, refusing whatever cannot work."""

import os
import re
import time
from pathlib import Path

import pytest

from repro.analysis.compare import known_failures
from repro.cases.case import digest
from repro.cases.matrix import find_matrix, load_matrix, pick
from repro.errors import InputError
from repro.records import JOURNAL_VERSION, Opened
from repro.runner.settings import DEFAULT_ISOLATION, Request, RunnerSettings
from repro.shipped import MATRICES
from repro.stacks.environment import parse_framework, parse_pythons
from repro.store.finding import load_latest
from repro.vocabulary import Tier
from repro.wording import parse_duration

# What CI systems give every job of one array.
_LABEL_VARIABLES = ["GITHUB_RUN_ID", "CI_PIPELINE_ID", "SLURM_ARRAY_JOB_ID"]
_MAX_REPEAT = 1_000_000


def is_fleet(config: pytest.Config) -> bool:
    return any("popen" not in spec for spec in config.getoption("tx", None) or [])


def read_request(config: pytest.Config, tiers: list[Tier]) -> Request:
    option, local = config.option, not is_fleet(config)
    matrix = option.matrix or ("reported" if "gpu" in tiers else "smoke")
    frameworks = [parse_framework(name) for name in option.framework]
    pythons = parse_pythons(option.python, local=local)
    if option.repeat is not None and not 1 <= option.repeat <= _MAX_REPEAT:
        raise InputError(f"--repeat must be from 1 to {_MAX_REPEAT:,}")
    if option.isolation == "fork" and DEFAULT_ISOLATION != "fork" and local:
        raise InputError("--isolation fork needs Linux")

    cases = load_matrix(matrix, tiers)
    if option.case:
        cases = [pick(cases, case_id) for case_id in dict.fromkeys(option.case)]
    cases = [case for case in cases if not frameworks or case.framework in (None, *frameworks)]
    if option.no_check:
        cases = [case.without_check() for case in cases]
    shard = option.shard and _parse_shard(option.shard)
    own = cases[shard[0] - 1 :: shard[1]] if shard else cases
    labels = [option.label, *map(os.environ.get, _LABEL_VARIABLES)]
    header = Opened(
        version=JOURNAL_VERSION,
        started=time.time(),
        matrix=matrix,
        digest=digest([(case.id, case.fingerprint) for case in cases]),
        repeat=option.repeat or 1,
        budget=option.budget and parse_duration(option.budget),
        shard=shard,
        label=next(filter(None, labels), None) if shard else None,
        case_count=len(own),
    )
    path = find_matrix(matrix)
    rerun = ["repro", "run"] if option.repro_run else ["pytest"]
    rerun += [f"--matrix={path.stem if path.parent == MATRICES else path.absolute()}"]
    settings = RunnerSettings(
        pythons=pythons,
        required=[*frameworks, *pythons],
        isolation=option.isolation or DEFAULT_ISOLATION,
        core_dumps=option.core_dumps,
        kernel_log=option.kernel_log,
        require_reported=option.require_reported,
        baseline=known_failures([load_latest(Path(option.baseline))]) if option.baseline else {},
        rerun=rerun + [f"--python={name}={python}" for name, python in pythons.items()],
        every_host=config.getoption("dist", None) == "each",
    )
    return Request(header, settings, own)


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,5})/(\d{1,5})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard {text}: write I/N with I from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])
