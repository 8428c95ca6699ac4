"""Keras's scope of devices."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from adamas.devices.base import Device
from adamas.devices.choice import automatic_choice, open_device
from adamas.errors import AdamasError

_CHOSEN: ContextVar[str | None] = ContextVar("keras_device", default=None)

chosen_device_name = _CHOSEN.get
"""Returns Adamas's name for the device of the innermost `keras.device`, or None outside any."""
device_named = cache(open_device)
"""Programs are cached by their device, so each name must always give the same object."""


@contextmanager
def device_scope(device_name: str) -> Iterator[None]:
    token = _CHOSEN.set(device_named(_in_adamas_terms(device_name)).name)
    try:
        yield
    finally:
        _CHOSEN.reset(token)


def _in_adamas_terms(name: str) -> str:
    """Translate a name such as "gpu:1" or "/CPU:0". Adamas's own, such as "opencl:0", stay as they are."""
    if not isinstance(name, str):
        raise ValueError(f'A device is named by a string such as "gpu:0" or "cpu", but got {name!r}.')
    kind, colon, number = name.lower().removeprefix("/").removeprefix("device:").partition(":")
    if kind != "gpu":
        return kind + colon + number
    if (first := automatic_choice()) == "cpu":
        raise AdamasError(f'There is no "{name}", since no GPU was found. `adamas devices` says why.')
    family, _, start = first.partition(":")
    return f"{family}:{int(start or 0) + int(number) if number.isdigit() else number or start}"


def current_device() -> Device:
    """Return the device for programs that compute eager tensors, whose numbers are on the host."""
    return device_named(_CHOSEN.get() or "cpu")
