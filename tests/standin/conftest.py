"""The GPU tier on the frameworks' CUDA builds. `tox run -e standin` installs and names them."""

from pathlib import Path

import pytest

from tests.support.project import CUDA_PYTHONS as PYTHONS

collect_ignore_glob = [] if all(PYTHONS.values()) else ["test_*.py"]


@pytest.fixture(scope="session")
def shims(driver):
    from tests.support import standin

    for python in PYTHONS.values():
        standin.build_shims(driver, python)


@pytest.fixture
def card(project, gpus, shims):
    """A project on a machine with two stand-in cards and both CUDA builds."""
    from tests.support import standin

    standin.use_cuda_builds(project.env, gpus)
    project.pythons = PYTHONS
    # TensorFlow 2.16.1 does not find its own CUDA wheels, as `repro doctor` says.
    for site in Path(PYTHONS["tensorflow"]).parents[1].glob("lib/*/site-packages"):
        if any(site.glob("tensorflow-2.16.*")):
            project.env["LD_LIBRARY_PATH"] += "".join(f":{p}" for p in site.glob("nvidia/*/lib"))
    return project


@pytest.fixture(params=list(PYTHONS))
def framework(request):
    return request.param
