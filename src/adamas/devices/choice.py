"""From a device's name to the device."""

import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Protocol

from adamas.devices.base import AbsentError, Device, SettingError
from adamas.devices.placement import local_rank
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
        kind = kind_named(parts[1])
        index = int(parts[2]) if parts[2] else next(iter(_own_first(parts[1])), 0)
        if index >= (count := kind.count()):
            raise AdamasError(
                f"There are only {count} of that kind, numbered from 0. `adamas devices` lists them."
            )
        return kind.open(index)
    except AdamasError as error:
        raise AdamasError(f'The device "{name}" is not available. {error}') from None


def _own_first(name: str) -> list[int]:
    """A kind's numbers. The ranks on a machine take its GPUs in turn, of those that each is shown."""
    kind, rank = kind_named(name), local_rank().rank
    numbers = list(range(kind.count()))
    if not rank or name not in _TRIED_BY_AUTO:
        return numbers
    # All of CUDA's are GPUs, and to open one would take memory on it.
    gpus = numbers if name == "cuda" else [number for number in numbers if _is_gpu(kind, number)]
    turn = rank % max(len(gpus), 1)
    return list(dict.fromkeys([*gpus[turn:], *numbers]))


def _is_gpu(kind: Kind, index: int) -> bool:
    try:
        return kind.open(index).is_gpu
    except AdamasError:
        return False


def _gpus() -> Iterator[Device | str]:
    """Each real GPU, or else what is wrong with it."""
    for name, package in _TRIED_BY_AUTO.items():
        try:
            numbers = _own_first(name) if find_spec(package) else []
        except AdamasError as error:
            yield from [f"{name}. {error}"] * (not isinstance(error, AbsentError))
            continue
        for index in numbers:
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
    """The first real GPU that passes its self-test, or else the CPU. Where it finds a GPU, it says which.

    A rank starts from its own GPU. Only a machine's first says what it chose, unless something was wrong.
    """
    seen = False
    for found in _gpus():
        from adamas.devices.selftest import known_fault

        is_news, seen = seen or not local_rank().rank, True
        if isinstance(found, str):
            _say(f"Adamas is not using {found}")
        elif fault := known_fault(found):
            _say(f"Adamas is not using {found.name}, which failed its self-test: {fault}")
        else:
            if is_news:
                _say(f"Adamas chose {found.name} ({found.description}).")
            return found.name
    if seen:
        _say("Adamas chose the cpu.")
    return "cpu"


def _say(message: str) -> None:
    print(message, file=sys.stderr)
