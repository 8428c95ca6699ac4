"""Keras's scopes of names and of devices."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from keras.src.backend.common.name_scope import name_scope as keras_name_scope

from adamas.devices.base import Device
from adamas.devices.choice import open_device

_DEVICE: ContextVar[Device | None] = ContextVar("keras_device", default=None)


class name_scope(keras_name_scope):  # noqa: N801 - Keras exports it under this name.
    """Creates a sub-namespace for the paths of variables."""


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
