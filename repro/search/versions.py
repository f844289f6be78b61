"""Start a bisect: its list of versions, and the stored runs that count for them."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from repro.analysis.worth import on_stacks
from repro.cases.case import Case
from repro.cases.vary import vary
from repro.common.errors import InputError, read_text
from repro.common.versions import as_pins, by_name
from repro.records.journal import Attempt, Stack
from repro.search.bisect import Bisect, commonest_failure
from repro.stacks.overlay import computing_package, exact_version, is_cudnn
from repro.stacks.uv import releases
from repro.store.run import Run

MAX_VERSIONS = 500
_LONGEST = 200
# What changes along with each part of a stack.
_WITH = {
    "driver": ["driver"],
    "cudnn": ["cudnn"],
    "framework": ["framework", "cuda", "cudnn", "cublas", "keras"],
    "keras": [],
    "replaced": [],
}


def read_versions(path: Path) -> list[str]:
    versions: list[str] = []
    lines = [line.partition("#")[0].strip() for line in read_text(path).splitlines()]
    if sum(map(bool, lines)) > MAX_VERSIONS:
        raise InputError(f"{path}: more than the limit of {MAX_VERSIONS} versions")
    numbered = sum(any(map(str.isdigit, line)) for line in lines)
    for number, line in enumerate(lines, 1):
        if len(line) > _LONGEST:
            raise InputError(f"{path}: line {number} is too long to be a version")
        heading = not versions and numbered > 1 and not any(map(str.isdigit, line))
        if line and (heading or len(line.split()) > 1 or line.endswith(":")):
            raise InputError(
                f"{path}: line {number}, {line!r}, looks like a title or a remark; "
                "put # before it, and one version on each line"
            )
        if line.lower() in map(str.lower, versions):
            raise InputError(f"{path}: line {number} repeats {line!r}")
        versions += filter(None, [line])
    if len(versions) < 2:
        raise InputError(f"{path}: needs two versions or more, one per line")
    return versions


def list_releases(package: str, good: str, bad: str, python: str) -> tuple[list[str], bool]:
    """Oldest first, and whether the good end is the newer. The two ends may be yanked."""
    ends = [Version(Version(exact_version(package, end, python)).public) for end in (good, bad)]
    if ends[0] == ends[1]:
        raise InputError(f"--good and --bad are the same release, {ends[0]}")
    between = releases(package, f">{min(ends)},<{max(ends)}", f"--python={python}")
    found = {*ends, *(Version(each.public) for each in islice(between, MAX_VERSIONS))}
    if len(found) > MAX_VERSIONS:
        raise InputError(f"more than the limit of {MAX_VERSIONS} releases lie between those")
    return list(map(str, sorted(found))), ends[0] > ends[1]


def count_stored(search: Bisect, runs: Sequence[Run]) -> int:
    """How many attempts it could use.

    The failure nearest the bad end is the measure: another attempt counts only if it did the
    same work, on a stack that differs in nothing but what is bisected.
    """
    pieces = [piece for run in reversed(runs) for piece in _by_version(search, run)]
    pieces.sort(key=lambda piece: -search.good_to_bad.index(piece[0]))
    if not search.chased:
        at_bad_end = [a for v, run in pieces if v == search.bad_end for a in run.attempts]
        search.chased = commonest_failure([a for a in at_bad_end if a.outcome != "lost"])
    measures: dict[str, tuple[Case, Stack]] = {}
    for _, run in pieces:
        for attempt in run.attempts:
            if attempt.failed and search.chased and attempt.shows(search.chased):
                measures.setdefault(attempt.case, (run.cases[attempt.case], attempt.stack))
    used = 0
    for version, run in pieces:
        alike = [
            attempt
            for id, (case, stack) in measures.items()
            if id in run.cases and run.cases[id].has_job_of(case)
            for attempt in on_stacks((a for a in run.attempts if a.case == id), [stack])
        ]
        try:
            used += len(
                search.record_run(version, dataclasses.replace(run, attempts=alike)).attempts
            )
        except InputError:
            continue  # nothing in it bears on the failure
    return used


def _by_version(search: Bisect, run: Run) -> Iterator[tuple[str, Run]]:
    """With what is bisected taken out of its cases and stacks. A sweep holds several versions."""
    cases = {id: _unpinned(case, search.package) for id, case in run.cases.items()}
    groups: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in run.attempts:
        if len(found := search.versions_of(attempt)) == 1:
            ((version, part),) = found.items()
            stack = _without(attempt.stack, part, search.package)
            groups[version].append(replace(attempt, case=cases[attempt.case].id, stack=stack))
    for version, attempts in groups.items():
        by_id = {case.id: case for case in cases.values()}
        yield version, dataclasses.replace(run, cases=by_id, attempts=attempts)


def _unpinned(case: Case, package: str | None) -> Case:
    pins = _other_pins(case.pins, package)
    return case if pins == case.pins else vary(case, pins=pins)


def _without(stack: Stack, part: str, package: str | None) -> Stack:
    if package:
        part = "cudnn" if is_cudnn(package) else "framework" if computing_package(package) else part
    others = " ".join(_other_pins(as_pins(stack.pins), package)) or None
    keras = ["keras"] if package == "keras" else []
    return replace(stack, replaced=others, **dict.fromkeys(_WITH[part] + keras))


def _other_pins(pins: Sequence[str], package: str | None) -> tuple[str, ...]:
    return as_pins({name: version for name, version in by_name(pins).items() if name != package})
