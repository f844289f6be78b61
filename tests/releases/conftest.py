"""Other people's frozen releases, over the stand-in. `tox run -e releases` runs these."""

from tests.support.project import CUDA_PYTHONS

collect_ignore_glob = [] if all(CUDA_PYTHONS.values()) else ["test_*.py"]
