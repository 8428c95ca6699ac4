import pytest

from tests.support.devices import chosen_device, device_names


@pytest.fixture(params=device_names("cpu", "opencl", "cuda"), scope="module")
def device(request):
    return chosen_device(request)
