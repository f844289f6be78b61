"""Turn the options into what is to be run, refusing whatever cannot work."""

import os
import re
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from repro.analysis.compare import known_failures
from repro.analysis.rates import MAX_BOUND
from repro.cases.case import digest
from repro.cases.matrix import find_matrix, frameworks_in, is_shipped, load_matrix, pick
from repro.cases.resolve import TestsSettings, cases_of_tests
from repro.common.errors import InputError
from repro.common.paths import MATRICES, SUITE
from repro.common.versions import as_options, by_name, parse_pins
from repro.common.wording import parse_duration
from repro.diagnosis.known_faults import accepted
from repro.outcomes.vocabulary import Tier
from repro.records.journal import JOURNAL_VERSION, Opened
from repro.runner.schedule import with_evidence
from repro.runner.settings import DEFAULT_ISOLATION, Request, RunnerSettings
from repro.stacks.environment import parse_framework, parse_pythons
from repro.store.finding import load_latest
from repro.watch.own_tests import Collector

# What CI systems give every job of one array.
_LABEL_VARIABLES = ["GITHUB_RUN_ID", "CI_PIPELINE_ID", "SLURM_ARRAY_JOB_ID"]
_MAX_REPEAT = 1_000_000


def is_fleet(config: pytest.Config) -> bool:
    return any("popen" not in spec for spec in config.getoption("tx", None) or [])


def read_header(config: pytest.Config, tiers: list[Tier]) -> Opened:
    """As far as it can be known without reading the matrix."""
    option = config.option
    shard = _parse_shard(option.shard) if option.shard else None
    labels = [option.label, *map(os.environ.get, _LABEL_VARIABLES if shard else [])]
    own = option.matrix or (option.tests or "").partition("::")[0]
    return Opened(
        version=JOURNAL_VERSION,
        started=time.time(),
        matrix=option.matrix or option.tests or ("reported" if "gpu" in tiers else "smoke"),
        digest="",
        shard=shard,
        label=next(filter(None, labels), None),
        path=os.path.realpath(own) if own and os.path.exists(own) and not is_shipped(own) else None,
        tiers=tuple(tiers),
    )


def read_request(config: pytest.Config, tiers: list[Tier]) -> Request:
    _refuse_other_targets(config)
    option, header = config.option, read_header(config, tiers)
    settings = _read_settings(config, header.matrix)
    if option.repeat is not None and not 1 <= option.repeat <= _MAX_REPEAT:
        raise InputError(f"--repeat must be from 1 to {_MAX_REPEAT:,}")

    if option.bound is not None and not 1 <= option.bound <= MAX_BOUND:
        raise InputError(f"--bound must be from 1 to {MAX_BOUND:,}")
    if option.history and not (option.bound and Path(option.history).is_dir()):
        raise InputError("--history: give a folder of earlier runs, together with --bound")

    frameworks = [parse_framework(name) for name in option.framework]
    named = frameworks + frameworks_in(option.case + config.args)
    collect = Collector(list(settings.pythons.values()))
    if option.tests and option.matrix:
        raise InputError("give --tests or --matrix, not both; a matrix has the key `tests` too")
    if option.tests:
        entry = TestsSettings(tests=option.tests)
        offered = [c for tier in tiers for c in cases_of_tests(entry, Path.cwd(), tier, collect)]
    else:
        offered = load_matrix(header.matrix, tiers, named, collect)
    cases = offered
    if option.case:
        cases = [pick(cases, case_id) for case_id in dict.fromkeys(option.case)]
    if frameworks:
        cases = [case for case in cases if case.framework in (None, *frameworks)]
    if both := by_name(settings.pins).keys() & by_name(p for c in cases for p in c.pins).keys():
        raise InputError(f"--with {min(both)}: the matrix replaces that too; keep one of the two")
    if option.no_check:
        cases = [case.without_check() for case in cases]
    if option.draw is not None:
        cases = [case.drawing(option.draw) for case in cases]
    own = cases[header.shard[0] - 1 :: header.shard[1]] if header.shard else cases
    header = replace(
        header,
        digest=digest([(case.id, case.fingerprint) for case in cases]),
        repeat=option.repeat or 1,
        until_failure=option.until_failure,
        bound=option.bound,
        budget=option.budget and parse_duration(option.budget),
        case_count=len(own),
        left_out=len(offered) - len(cases),
        frameworks=() if option.case else tuple(frameworks),
    )
    ids = {case.id for case in own}
    request = Request(header, settings, own, others=[c for c in offered if c.id not in ids])
    folders = [option.results, option.history]
    return with_evidence(request, [Path(f) for f in folders if f]) if option.bound else request


def _refuse_other_targets(config: pytest.Config) -> None:
    """The suite would ignore them, and its pass would read as theirs."""
    given = config.args if config.args_source == config.ArgsSource.ARGS else []
    for target in given:
        path = Path(target.partition("::")[0])
        if path.name != SUITE.name and path.resolve() not in SUITE.parents:
            advice = (
                "for your own tests, give --tests; for a program: repro watch -- python train.py"
                if path.suffix != ".toml"
                else f"write --matrix={target}"
            )
            raise InputError(f"{target!r} is not a case of the suite; {advice}")


def _read_settings(config: pytest.Config, matrix: str) -> RunnerSettings:
    option, local = config.option, not is_fleet(config)
    pythons = parse_pythons(option.python, local=local)
    if option.isolation == "fork" and DEFAULT_ISOLATION != "fork" and local:
        raise InputError("--isolation fork needs Linux")
    if not 0 <= (option.seed or 0) < 2**31:
        raise InputError(f"--seed must be from 0 to {2**31 - 1}")
    rerun = ["repro", "run"] if option.repro_run else ["pytest"]
    if option.tests:
        rerun.append(f"--tests={option.tests}")
    else:
        path = find_matrix(matrix)
        rerun.append(f"--matrix={path.stem if path.parent == MATRICES else path.absolute()}")
    rerun += [f"--python={name}={python}" for name, python in pythons.items()]
    rerun += as_options(pins := parse_pins(option.pins))
    # And all else that changes how an attempt goes.
    if option.isolation:
        rerun.append(f"--isolation={option.isolation}")
    if option.no_check:
        rerun.append("--no-check")
    if option.core_dumps:
        rerun.append("--core-dumps")
    if option.kernel_log != RunnerSettings().kernel_log:
        rerun.append(f"--kernel-log={option.kernel_log}")
    return RunnerSettings(
        pythons=pythons,
        pins=pins,
        required=[*map(parse_framework, option.framework), *pythons],
        isolation=option.isolation or DEFAULT_ISOLATION,
        core_dumps=option.core_dumps,
        seed=option.seed,
        kernel_log=option.kernel_log,
        require_reported=option.require_reported,
        baseline=known_failures([load_latest(Path(option.baseline))]) if option.baseline else {},
        accepted=accepted(option.accept),
        rerun=rerun,
        every_case=bool(option.repeat),
        every_host=config.getoption("dist", None) == "each",
    )


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,5})/(\d{1,5})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard {text}: write I/N with I from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])
