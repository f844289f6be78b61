"""`repro bisect`"""

import contextlib
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from repro.cli.common import Json, Pythons, option, print_json, say
from repro.common.errors import InputError
from repro.common.wording import command_line

if TYPE_CHECKING:
    from repro.search.bisect import Bisect, Entry

app = typer.Typer(
    help="Find the first bad driver, cuDNN or framework release.", rich_markup_mode=None
)
State = Annotated[Path, option("DIR", "Where the search is kept.")]
Count = Annotated[int, typer.Option(min=0, max=10**9, metavar="N")]
DEFAULT = Path("bisect")


@app.command()
def start(
    versions_file: Annotated[
        Path | None, typer.Argument(help="One per line: good first, bad last.")
    ] = None,
    package: Annotated[
        str | None, option("NAME", "Instead of a file: search its releases.")
    ] = None,
    good: Annotated[str | None, option("V", "A release that passes.")] = None,
    bad: Annotated[str | None, option("V", "A release that fails.")] = None,
    state: State = DEFAULT,
    find: Annotated[Literal["bad", "fix"], option("", "For a fix, bad comes first.")] = "bad",
    confidence: Annotated[float, option("", "Stop when this sure.")] = 0.95,
    switch_cost: Annotated[float, option("", "Of a change of version, in attempts.")] = 10,
    like: Annotated[Path | None, option("RUN", "Chase its failure.")] = None,
    cause: Annotated[str | None, option("", "Chase any failure with this cause.")] = None,
    history: Annotated[Path | None, option("DIR", "Count these stored runs.", exists=True)] = None,
    python: Pythons = None,
    as_json: Json = False,
) -> None:
    """Start a search. With --good newer than --bad, it looks for the release with the fix."""
    from repro.cases.validation import convert
    from repro.outcomes.vocabulary import Signature
    from repro.search.bisect import STATE_FILE, Bisect
    from repro.search.versions import count_stored, read_versions
    from repro.store.finding import load_latest, load_runs

    if not (0.5 < confidence < 1 and 0 <= switch_cost < 1e9):
        raise InputError("--confidence must be between 0.5 and 1, and --switch-cost 0 or more")
    if cause and cause.lower() == "none":
        raise InputError("--cause none means no failure, so there would be nothing to chase")
    if like and cause:
        raise InputError("give --like or --cause, not both")
    if (state / STATE_FILE).exists():
        raise InputError(f"{state}: holds a search already; give another --state, or delete it")
    chased = convert({"cause": cause.lower()}, Signature) if cause else None
    if versions_file and not (package or good or bad):
        versions = read_versions(versions_file)
    elif package and good and bad and not versions_file:
        package, versions, is_fix = _releases(package, good, bad, python or [])
        if find == "fix" and not is_fix:
            raise InputError("--find fix: then --good must be the newer release; swap the two")
        find = "fix" if is_fix else "bad"
    else:
        raise InputError("give a file of versions, or all of --package, --good and --bad")
    search = Bisect(
        versions=versions,
        package=package,
        find=find,
        confidence=confidence,
        switch_cost=switch_cost,
        chased=chased,
    )
    if like:
        attempts = (run := load_latest(like)).attempts
        if not search.chase(attempts):
            raise InputError(f"{like} has no failure to chase")
        search.like_cases |= {a.case for a in attempts if a.signature == search.chased}
        # It was picked for failing, so a single attempt says nothing of the rate.
        if run.header.repeat > 2 and not run.header.until_failure:
            count_stored(search, [run])
    if history:
        used = count_stored(search, load_runs(history))
        say(f"stored attempts that count: {used:,}")
    state.mkdir(parents=True, exist_ok=True)
    search.save(state)
    next_step(state, as_json)
    if package:
        say(f"to search unattended: {command_line(['repro', 'bisect', 'run', f'--state={state}'])}")


def _releases(package: str, good: str, bad: str, choices: list[str]) -> tuple[str, list[str], bool]:
    """Its usual name, its releases, and whether the good end is the newer."""
    from repro.common.versions import by_name, parse_pins
    from repro.outcomes.vocabulary import DEFAULT_FRAMEWORKS
    from repro.search.versions import list_releases
    from repro.stacks.environment import Environments, parse_pythons
    from repro.stacks.overlay import users_of

    def spelled(version: str) -> tuple[str, str]:
        return by_name(parse_pins([f"{package}=={version}".replace(" ", "_")])).popitem()

    (name, good), (_, bad) = spelled(good), spelled(bad)
    pythons, users = parse_pythons(choices), users_of(name)
    python = next(iter(pythons.values()), sys.executable)
    if users:
        users.sort(key=lambda each: (each not in pythons, each not in DEFAULT_FRAMEWORKS))
        python = Environments(pythons).named(users[0]).interpreter
    versions, is_fix = list_releases(name, good, bad, python)
    say(f"{len(versions)} releases of {name}: {', '.join(versions)}")
    return name, versions, is_fix


@app.command("next")
def next_step(state: State = DEFAULT, as_json: Json = False) -> None:
    """Say what to install, and how many attempts to make."""
    from repro.search.bisect import Bisect, standing

    now = standing(Bisect.load(state))
    print_json(now) if as_json else print(now.message)


@app.command()
def record(
    version: str,
    passed: Count = 0,
    failed: Count = 0,
    other: Count = 0,
    run: Annotated[Path | None, option("RUN", "Count its attempts.")] = None,
    skip: Annotated[bool, option("", "It cannot be installed or tested.", "--skip")] = False,
    state: State = DEFAULT,
    as_json: Json = False,
) -> None:
    """Record a version's attempts. --failed is the failure being chased; --other, any other."""
    from repro.search.bisect import Entry
    from repro.store.finding import load_latest

    if sum(map(bool, [passed + failed + other, run, skip])) != 1:
        raise InputError("give counts (--passed, --failed, --other), or --run, or --skip")
    with _changing(state) as search:
        version = search.known(version)
        if run:
            search.record_run(version, load_latest(run))
        else:
            entry = Entry(version=version, passed=passed, failed=failed, other=other, skipped=skip)
            search.entries.append(entry)
    _say_entry("recorded", search.entries[-1])
    next_step(state, as_json)


@app.command()
def undo(
    number: Annotated[int | None, typer.Argument(min=1, help="Default: the last.")] = None,
    state: State = DEFAULT,
    as_json: Json = False,
) -> None:
    """Take an entry back."""
    with _changing(state) as search:
        entry = search.undo(number)
    _say_entry("took back", entry)
    next_step(state, as_json)


@app.command()
def status(state: State = DEFAULT, as_json: Json = False) -> None:
    """Show each version's probability, and the entries."""
    from repro.search.bisect import Bisect
    from repro.search.bisect_text import as_json as in_json
    from repro.search.bisect_text import describe

    search = Bisect.load(state)
    print_json(in_json(search)) if as_json else print(describe(search))


@app.command(context_settings={"ignore_unknown_options": True})
def run(
    switch: Annotated[
        str | None, option("COMMAND", "Installs the version that is appended to it.")
    ] = None,
    options: Annotated[list[str] | None, typer.Argument(help="For `repro run`: the cases.")] = None,
    component: Annotated[
        str, option("", "What is switched: driver, cudnn, or a package such as torch.")
    ] = "driver",
    framework: Annotated[str | None, option("", "As for `repro run`.")] = None,
    python: Pythons = None,
    state: State = DEFAULT,
    as_json: Json = False,
) -> None:
    """Search unattended. Run it again after each reboot."""
    from repro.search.switching import Switch, loaded_versions, switch_command
    from repro.search.unattended import Unattended
    from repro.stacks.environment import Environments, parse_framework, parse_pythons
    from repro.stacks.overlay import is_cudnn

    command = switch_command(switch or "")
    pythons, only = parse_pythons(python or []), framework and parse_framework(framework)
    passed_on = [f"--python={name}={path}" for name, path in pythons.items()]
    passed_on += [f"--framework={only}"] if only else []
    with _changing(state) as search:
        if not (command or search.package):
            raise InputError("--switch: give a command, or start the search with --package")
        loaded = partial(loaded_versions, component, Environments(pythons), only or None)
        how = Switch(state.absolute(), command, loaded, say) if command else None
        needs_gpu = component in ("driver", "cudnn") if command else is_cudnn(search.package or "")
        # With no driver loaded, the default would be to test the CPU and call the version good.
        passed_on += ["-m", "gpu"] if needs_gpu else []
        Unattended(state.absolute(), how, [*passed_on, *(options or [])], say).search(search)
    next_step(state, as_json)


@contextlib.contextmanager
def _changing(state: Path) -> Iterator["Bisect"]:
    from repro.search.bisect import Bisect
    from repro.store.state import exclusive

    Bisect.load(state)  # so that a wrong folder gets a message, and no lock file
    with exclusive(state):
        search = Bisect.load(state)
        yield search
        search.save(state)


def _say_entry(verb: str, entry: "Entry") -> None:
    from repro.search.bisect_text import describe_entry

    print(verb, describe_entry(entry), file=sys.stderr)
