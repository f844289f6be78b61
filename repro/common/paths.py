"""Where the product's own files are: inside the wheel or the checkout, and in its cache."""

import os
import sys
from pathlib import Path

from platformdirs import user_cache_path

PACKAGE = Path(__file__).resolve().parents[1]
ROOT = PACKAGE / "_shipped" if (PACKAGE / "_shipped").is_dir() else PACKAGE.parent
MATRICES = ROOT / "matrices"
SUITE = ROOT / "tests" / "test_reported_models.py"
WORKER = PACKAGE / "worker" / "launch" / "start.py"
WATCH_SITE = PACKAGE / "worker" / "watch" / "site"
PYTHON = "Scripts/python.exe" if sys.platform == "win32" else "bin/python"  # in an environment
_NAME = "cudnn-rnn-repro"


def cache_folder() -> Path:
    """Never REPRO_CACHE itself, which may hold the user's own files."""
    chosen = os.environ.get("REPRO_CACHE")
    return (Path(chosen, _NAME) if chosen else user_cache_path(_NAME)).resolve()


def from_here(path: Path | str) -> str:
    """As a user would type it. On Windows, a path on another drive has no relative form."""
    whole = Path(path).absolute()
    return str(whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole)
