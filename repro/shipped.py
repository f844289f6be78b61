"""Where the matrices and the suite are: inside the wheel, or beside the package in a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE / "_shipped" if (PACKAGE / "_shipped").is_dir() else PACKAGE.parent
MATRICES = ROOT / "matrices"
SUITE = ROOT / "tests" / "test_reported_models.py"
WORKER = PACKAGE / "worker" / "launch" / "start.py"
WATCH_SITE = PACKAGE / "worker" / "watch" / "site"
