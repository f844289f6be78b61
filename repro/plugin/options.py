"""The suite's command-line options."""

import argparse
import re
from collections.abc import Callable
from difflib import get_close_matches

import pytest
from _pytest.mark.expression import Expression

from repro.common.errors import InputError, suggest
from repro.common.paths import SUITE
from repro.outcomes.vocabulary import FRAMEWORKS, TIERS, Tier


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser.getgroup("repro", "the cuDNN RNN suite (-m gpu, -m cpu)").addoption)


def add_options(add: Callable[..., object]) -> None:
    add(
        "--matrix",
        metavar="NAME|FILE",
        help="smoke, reported, nightly, soak, field, features, laws, regressions or a TOML file "
        "(default: reported on a GPU, smoke on the CPU)",
    )
    add("--tests", metavar="PATH", help="your own pytest tests, as one watched case each")
    add("--case", action="append", default=[], metavar="ID", help="run only this case")
    add("--framework", action="append", default=[], metavar="NAME", help=", ".join(FRAMEWORKS))
    add(
        "--python",
        action="append",
        default=[],
        metavar="FRAMEWORK=PATH",
        help="the interpreter for a framework",
    )
    add(
        "--with",
        dest="pins",
        action="append",
        default=[],
        metavar="PACKAGE==VERSION",
        help="the same stack, with this package replaced",
    )
    add("--results", default="results", metavar="DIR", help="holds one folder per run")
    add("--isolation", choices=["fork", "spawn"], help="default: fork on Linux, else spawn")
    add("--repeat", type=int, metavar="N", help="attempts per case; one failure fails it")
    add("--until-failure", action="store_true", help="stop repeating a case once it has failed")
    add("--budget", metavar="TIME", help="time for the run, shared between cases: 20m, 8h")
    add("--bound", type=int, metavar="STEPS", help="make the steps that this gate still lacks")
    add("--history", metavar="DIR", help="more runs that count for --bound, besides --results")
    add("--resume", action="store_true", help="continue the latest run in --results")
    add("--baseline", metavar="RUN", help="expect the failures of this run")
    add("--accept", action="append", default=[], metavar="FAULT", help="pass with this known fault")
    add("--draw", metavar="OPTIONS", help="apply a law only to the model with these options")
    add("--shard", metavar="I/N", help="run the Ith of N parts of the matrix, from 1")
    add("--label", help="ties shards together (default: the CI or Slurm job's id)")
    add("--seed", type=int, metavar="N", help="for models that have none (default: a new one each)")
    add("--no-check", action="store_true", help="do not check the answers")
    add("--require-reported", action="store_true", help="fail if a reported shape cannot run")
    add("--core-dumps", action="store_true", help="let crashing attempts dump core")
    add("--kernel-log", default="/dev/kmsg", metavar="FILE", help="where to read Xids")
    add("--host-timeout", default="2m", metavar="TIME", help="silence after which a host is lost")
    add("--repro-run", action="store_true", help=argparse.SUPPRESS)


def tiers_asked_for(config: pytest.Config) -> list[Tier]:
    """Empty if the suite was not asked for. With no tier named, the machine decides."""
    option, selects = config.option, _selector(config.option.markexpr)
    allowed = [tier for tier in TIERS if selects(tier)]
    if allowed and not selects(None):  # it takes a tier's mark to be selected
        return allowed
    targets = [argument for argument in config.args if SUITE.name in argument]
    if not (targets or option.matrix or option.tests or option.case or option.repro_run):
        return []
    ids = [target.removesuffix("]") for target in targets] + config.option.case
    if named := [tier for tier in allowed if any(each.endswith(f"-{tier}") for each in ids)]:
        return named
    if len(allowed) < len(TIERS):
        return allowed or ["cpu"]  # whose cases pytest then deselects
    from repro.gpu.devices import machine

    return ["gpu" if machine().has_driver else "cpu"]


def refuse_mistyped_tier(config: pytest.Config) -> None:
    """pytest would select nothing, and say only that."""
    marks = config.option.markexpr
    words = [word for word in re.findall(r"\w+", marks) if word not in ("and", "or", "not")]
    known = {re.split("[:(]", line)[0] for line in config.getini("markers")}
    selects_none = not any(map(_selector(marks), TIERS))
    for word in (word for word in words if word not in known):
        if selects_none or get_close_matches(word.lower(), TIERS):
            raise InputError(f"-m {marks}: there is no tier {word!r}; {suggest(word, TIERS)}")


def _selector(marks: str) -> Callable[[Tier | None], bool]:
    """Whether -m selects a test that has only this mark, by pytest's own reading of it."""
    if not marks:
        return lambda _: True
    try:
        expression = Expression.compile(marks)
    except Exception as error:  # its type differs between pytest's releases
        raise pytest.UsageError(f"-m {marks}: {error}") from None

    def selects(mark: Tier | None) -> bool:
        return expression.evaluate(lambda name, /, **_: name == mark)

    return selects
