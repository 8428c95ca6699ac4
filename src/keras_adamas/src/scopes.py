"""Keras's scope of devices."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from adamas.devices.base import Device
from adamas.devices.choice import open_device

_DEVICE: ContextVar[Device | None] = ContextVar("keras_device", default=None)


@contextmanager
def device_scope(device_name: str) -> Iterator[None]:
    token = _DEVICE.set(open_device(device_name))
    try:
        yield
    finally:
        _DEVICE.reset(token)


def current_device() -> Device:
    """Return the device on which programs are to run."""
    return _DEVICE.get() or open_device("cpu")
