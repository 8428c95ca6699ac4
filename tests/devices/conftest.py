import uuid

import pytest

from adamas.devices import choice
from examples.interpreter_device.adamas_interpreter import InterpreterDevice
from tests.support.devices import install_devices


class PretendGpu(InterpreterDevice):
    is_gpu = True
    builds = 0

    def __init__(self, name, description, is_sound):
        self.name, self.description, self.is_sound = name, description, is_sound

    def read(self, memory):
        return memory if self.is_sound else memory * 1.001

    def build(self, computation):
        self.builds += 1
        return super().build(computation)


@pytest.fixture
def with_gpus(monkeypatch):
    """A function that installs pretend GPUs as "cuda", given whether each computes correctly."""

    def install(*soundness):
        # No self-test's result has been cached under a new description.
        gpus = [PretendGpu(f"cuda:{i}", str(uuid.uuid4()), is_sound) for i, is_sound in enumerate(soundness)]
        install_devices(monkeypatch, "cuda", gpus)
        monkeypatch.setattr(choice, "_TRIED_BY_AUTO", {"cuda": "numpy"})
        return gpus

    choice.automatic_choice.cache_clear()
    yield install
    choice.automatic_choice.cache_clear()
