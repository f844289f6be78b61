import pytest


@pytest.fixture(params=["tensorflow", "torch"])
def framework(request):
    return request.param
