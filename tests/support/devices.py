"""The devices on which shared tests run. ADAMAS_TEST_DEVICES names others instead."""

import os

import pytest

import adamas as ad
from adamas.devices import choice

CHOSEN = os.environ.get("ADAMAS_TEST_DEVICES")


def device_names(*usual):
    return CHOSEN.split(",") if CHOSEN else list(usual)


def chosen_device(request):
    """The name in a fixture's parameter, once it is known to be there."""
    if request.param == "opencl":
        request.getfixturevalue("opencl")
    elif request.param == "cuda" and not CHOSEN:
        try:
            choice.open_device("cuda")
        except ad.AdamasError:
            pytest.skip("there is no NVIDIA GPU")
    return request.param
