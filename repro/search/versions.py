"""The list of versions to bisect."""

from pathlib import Path

from repro.errors import InputError, read_text

MAX_VERSIONS = 500


def read_versions(path: Path) -> list[str]:
    versions: list[str] = []
    lines = [line.partition("#")[0].strip() for line in read_text(path).splitlines()]
    if sum(map(bool, lines)) > MAX_VERSIONS:
        raise InputError(f"{path}: more than the limit of {MAX_VERSIONS} versions")
    numbered = sum(any(map(str.isdigit, line)) for line in lines)
    for number, line in enumerate(lines, 1):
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
        raise InputError(f"{path}: needs two versions or more, one a line")
    return versions
