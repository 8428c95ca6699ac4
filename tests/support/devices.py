"""The devices on which shared tests run. ADAMAS_TEST_DEVICES names others instead."""

import os
import sys
from types import SimpleNamespace

import pytest

import adamas as ad
from adamas.devices import choice

CHOSEN = os.environ.get("ADAMAS_TEST_DEVICES")


def device_names(*usual):
    """Return the parameters for a fixture. Compiling for a GPU is slow."""
    names = CHOSEN.split(",") if CHOSEN else usual
    return [pytest.param(n, marks=pytest.mark.slow) if n.startswith(("opencl", "cuda")) else n for n in names]


def on_each_device(names, variants, lighter):
    """Return parameters that pair each device with each variant.

    `lighter` has other variants for the devices on which all would take too long. A device that
    ADAMAS_TEST_DEVICES names gets them all.
    """
    return [
        pytest.param(name, variant, id=f"{name}-{variant}")
        for name in (CHOSEN.split(",") if CHOSEN else names)
        for variant in (variants if CHOSEN else lighter.get(name, variants))
    ]


def chosen_device(request):
    """Return the name in a fixture's parameter, once the device is known to be there."""
    if request.param == "opencl":
        request.getfixturevalue("opencl")
    elif request.param == "cuda" and not CHOSEN:
        try:
            choice.open_device("cuda")
        except ad.AdamasError:
            pytest.skip("there is no NVIDIA GPU")
    return request.param


def install_devices(monkeypatch, name, devices):
    """Make a back end's name open these devices, and return that back end."""
    backend = SimpleNamespace(count=devices.__len__, open=devices.__getitem__)
    monkeypatch.setitem(sys.modules, f"installed_{name}", backend)
    monkeypatch.setitem(choice._BUILT_IN, name, f"installed_{name}")
    return backend


def record_programs(monkeypatch, device_class):
    """Return a list to which every program that such a device builds is added."""
    programs, build = [], device_class.build

    def build_and_record(device, computation):
        programs.append(build(device, computation))
        return programs[-1]

    monkeypatch.setattr(device_class, "build", build_and_record)
    return programs
