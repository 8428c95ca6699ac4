"""From a device's name to the device."""

import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Protocol

from adamas.devices.base import AbsentError, Device, SettingError
from adamas.errors import AdamasError

ENTRY_POINTS = "adamas.devices"

_BUILT_IN = {
    "cpu": "adamas.devices.cpu.device",
    "cuda": "adamas.devices.cuda",
    "opencl": "adamas.devices.opencl",
}
_TRIED_BY_AUTO = {"cuda": "cuda", "opencl": "pyopencl"}
"""In order, each with the package without which it need not be looked for."""


class Kind(Protocol):
    """A kind of device: usually a module. Either function may raise an AdamasError that says why not."""

    def count(self) -> int: ...

    def open(self, index: int) -> Device: ...


def _plugins() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINTS) if entry.name not in _BUILT_IN}


def kind_names() -> list[str]:
    return [*_BUILT_IN, *sorted(_plugins())]


def kind_named(name: str) -> Kind:
    if name in _BUILT_IN:
        return import_module(_BUILT_IN[name])
    entry = _plugins()[name]
    try:
        kind: Kind = entry.load()
    except Exception as error:
        raise AdamasError(
            f"The package that provides {name} ({entry.value}) failed to load: {error!r}"
        ) from error
    return kind


def open_device(name: str) -> Device:
    parts = re.fullmatch(r"([^:]+)(?::([0-9]{1,6}))?", name) if isinstance(name, str) else None
    if parts and name == "auto":
        return open_device(automatic_choice())
    if not parts or (parts[1] not in _BUILT_IN and parts[1] not in _plugins()):
        kinds = ", ".join(f'"{kind}"' for kind in kind_names())
        raise AdamasError(
            f'There is no device {name!r}. Use "auto", {kinds}, or a numbered one such as "cuda:1".'
        )
    try:
        kind, index = kind_named(parts[1]), int(parts[2] or 0)
        if index >= (count := kind.count()):
            raise AdamasError(
                f"There are only {count} of that kind, numbered from 0. `adamas devices` lists them."
            )
        return kind.open(index)
    except AdamasError as error:
        raise AdamasError(f'The device "{name}" is not available. {error}') from None


def _gpus() -> Iterator[Device | str]:
    """Each real GPU, or else what is wrong with it."""
    for name, package in _TRIED_BY_AUTO.items():
        try:
            count = kind_named(name).count() if find_spec(package) else 0
        except AdamasError as error:
            yield from [f"{name}. {error}"] * (not isinstance(error, AbsentError))
            continue
        for index in range(count):
            try:
                device = kind_named(name).open(index)
            except SettingError:
                raise
            except AdamasError as error:
                yield f"{name}:{index}. {error}"
            else:
                yield from [device] * device.is_gpu


@cache
def automatic_choice() -> str:
    """The first real GPU that passes its self-test, or else the CPU. Where it finds a GPU, it says which."""
    seen = False
    for found in _gpus():
        from adamas.devices.selftest import known_fault

        seen = True
        if isinstance(found, str):
            _say(f"Adamas is not using {found}")
        elif fault := known_fault(found):
            _say(f"Adamas is not using {found.name}, which failed its self-test: {fault}")
        else:
            _say(f"Adamas chose {found.name} ({found.description}).")
            return found.name
    if seen:
        _say("Adamas chose the cpu.")
    return "cpu"


def _say(message: str) -> None:
    print(message, file=sys.stderr)
