"""Users' own steps, gradients of gradients and composed models give the CPU's results on a GPU."""

import pytest

from tests.support.devices import chosen_device, device_names
from tests.support.step_scenes import SCENES, check_scene


@pytest.fixture(params=device_names("opencl", "cuda"))
def device(request):
    return chosen_device(request)


@pytest.mark.parametrize("scene", SCENES)
def test_a_users_program_gives_the_cpus_results(scene, device):
    check_scene(scene, device)
