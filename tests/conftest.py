import contextlib
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import pytest

# Imports stay inside the fixtures: the suite itself is collected beside this file, with only the
# product's own dependencies installed.


def pytest_sessionstart():
    """A shell starts a background job with Ctrl-C ignored, and the tests' programs inherit that."""
    if (
        signal.getsignal(signal.SIGINT) == signal.SIG_IGN
        and threading.current_thread() is threading.main_thread()
    ):
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    """`pytest -m "not slow"` leaves out whatever starts a framework or a pytest run."""
    if {"project", "framework"} & set(item.fixturenames):
        item.add_marker("slow")


@pytest.fixture
def project(tmp_path, request):
    import psutil

    from tests.support.project import Project

    project = Project(tmp_path)
    if sys.platform == "linux" and "gdb" not in request.node.name:
        project.without_gdb()
    yield project
    for process in project.processes():
        with contextlib.suppress(psutil.Error):
            process.kill()
    shutil.rmtree(project.env["TMPDIR"], ignore_errors=True)


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    """The folder of the stand-in's libraries."""
    from tests.support import standin

    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the stand-in needs Linux and a C compiler")
    folder = tmp_path_factory.mktemp("standin")
    standin.build_driver(folder)
    return folder


@pytest.fixture
def gpus(project, driver):
    """Gives the project one stand-in card. Files in the returned folder change its state."""
    from tests.support import standin

    state = project.folder / "gpus"
    state.mkdir()
    (state / "kernel.log").touch()
    project.env |= standin.variables(driver, state)
    return state


@pytest.fixture
def index(project):
    """The only package index that the project knows."""
    from tests.support.index import Index

    return Index(project)


@pytest.fixture(scope="session")
def shims(driver):
    from tests.support import standin
    from tests.support.project import CUDA_PYTHONS

    for python in CUDA_PYTHONS.values():
        standin.build_shims(driver, python)


@pytest.fixture
def card(project, gpus, shims):
    """A project on a machine with two stand-in cards and both CUDA builds."""
    from tests.support import standin
    from tests.support.project import CUDA_PYTHONS

    standin.use_cuda_builds(project.env, gpus)
    project.pythons = CUDA_PYTHONS
    # TensorFlow 2.16.1 does not find its own CUDA wheels, as `repro doctor` says.
    for site in Path(CUDA_PYTHONS["tensorflow"]).parents[1].glob("lib/*/site-packages"):
        if any(site.glob("tensorflow-2.16.*")):
            project.env["LD_LIBRARY_PATH"] += "".join(f":{p}" for p in site.glob("nvidia/*/lib"))
    return project


@pytest.fixture
def online(card, tmp_path_factory):
    """A card, and the real index. The tests share a cache, so that a release is installed once."""
    card.env = {k: v for k, v in card.env.items() if not k.startswith("PIP_")}
    card.env |= {k: v for k, v in os.environ.items() if k.startswith("PIP_")}
    card.env["REPRO_CACHE"] = str(tmp_path_factory.getbasetemp() / "releases")
    card.pythons = card.pythons | {"keras-torch": card.pythons["torch"]}
    return card
