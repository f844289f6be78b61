"""The GPU tier on the frameworks' CUDA builds. `tox run -e standin` installs and names them."""

import pytest

from tests.support.project import CUDA_PYTHONS as PYTHONS

collect_ignore_glob = [] if all(PYTHONS.values()) else ["test_*.py"]


@pytest.fixture(params=list(PYTHONS))
def framework(request):
    return request.param
