import contextlib
import shutil
import sys

import pytest

# Imports stay inside the fixtures: the suite itself is collected beside this file, with only the
# product's own dependencies installed.


@pytest.fixture
def project(tmp_path):
    import psutil

    from tests.support.project import Project

    project = Project(tmp_path)
    yield project
    for process in project.processes():
        with contextlib.suppress(psutil.Error):
            process.kill()


@pytest.fixture(scope="session")
def fake_libraries(tmp_path_factory):
    from tests.support.project import compile_library

    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the fake libraries need Linux and a C compiler")
    folder = tmp_path_factory.mktemp("libraries")
    compile_library("fake_nvml.c", folder / "nvml" / "libnvidia-ml.so.1")
    compile_library("fake_cuda.c", folder / "cuda" / "libcuda.so.1", "-Wl,-soname,libcuda.so.1")
    return folder


@pytest.fixture
def gpus(project, fake_libraries):
    """Gives the project one fake GPU. Files in the returned folder change what NVML says."""
    state = project.folder / "gpus"
    state.mkdir()
    (state / "kernel.log").touch()
    path = f"{fake_libraries / 'nvml'}:{fake_libraries / 'cuda'}"
    project.env |= {"FAKE_GPUS": str(state), "LD_LIBRARY_PATH": path}
    return state
