import os

import pytest

from repro.worker.frameworks import load_backend

# These tests import the frameworks into pytest's own process, which the product never does.
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
os.environ["OMP_NUM_THREADS"] = "1"  # threads that spin are slow beside other tests


@pytest.fixture(params=["tensorflow", "torch"])
def framework(request):
    return request.param


@pytest.fixture
def backend(framework):
    return load_backend(framework)
