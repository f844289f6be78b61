"""The product's own folder for all that it installs. An entry there is whole, or absent."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from repro.common.errors import InputError, InstallError
from repro.common.paths import cache_folder

ENVIRONMENTS, OVERLAYS, DOWNLOADS = "environments", "overlays", "downloads"
_DRAFTS, _LOCKS = "drafts", "locks"


def has(kind: str, name: str) -> bool:
    return (cache_folder() / kind / name).is_dir()


def entry(kind: str, name: str, build: Callable[[Path], None]) -> Path:
    """`build` fills a draft, which takes the entry's name only once that has returned."""
    target, draft = cache_folder() / kind / name, cache_folder() / _DRAFTS / name
    use(cache_folder())
    if target.is_dir():
        return target
    try:
        with FileLock(cache_folder() / _LOCKS / name):
            if not target.is_dir():
                shutil.rmtree(draft, ignore_errors=True)  # left by a kill
                draft.mkdir(parents=True)
                target.parent.mkdir(exist_ok=True)
                try:
                    build(draft)
                    draft.rename(target)
                finally:
                    shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise InstallError(
            f"cannot write to {cache_folder()}: {error.strerror}; "
            "run `repro cache --clear`, or set REPRO_CACHE to another folder"
        ) from None
    return target


@cache
def use(root: Path) -> FileLock:
    """Keep `clear` away for as long as this process lives."""
    lock = FileLock(root / _LOCKS / f"user-{os.getpid()}")
    with contextlib.suppress(OSError):  # a cache that cannot be written cannot be cleared either
        lock.acquire()
    return lock


def entries() -> Iterator[tuple[Path, int]]:
    """Each with its bytes. Files that several share count for the first."""
    seen = set()
    paths = [
        *sorted(cache_folder().glob(f"{ENVIRONMENTS}/*/")),
        *sorted(cache_folder().glob(f"{OVERLAYS}/*/")),
    ]
    for path in [*paths, *(cache_folder() / name for name in (DOWNLOADS, _DRAFTS))]:
        total = 0
        for status in map(Path.lstat, path.rglob("*")):
            if status.st_ino not in seen:
                seen.add(status.st_ino)
                total += status.st_size
        if total:
            yield path, total


def clear(*, environments: bool) -> None:
    for path in cache_folder().glob(f"{_LOCKS}/user-*"):
        try:
            with FileLock(path, blocking=False):
                pass
        except Timeout:
            raise InputError(
                f"process {path.name.removeprefix('user-')} is using the cache; "
                "run this again once it has ended"
            ) from None
        path.unlink(missing_ok=True)
    drafts = cache_folder() / _DRAFTS
    shutil.rmtree(drafts, ignore_errors=True)
    for kind in [OVERLAYS, DOWNLOADS, *([ENVIRONMENTS] if environments else [])]:
        if (cache_folder() / kind).exists():
            # Out of use first, so that an interruption leaves no half of an entry.
            (cache_folder() / kind).rename(drafts)
            shutil.rmtree(drafts)
