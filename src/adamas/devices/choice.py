"""Opening a device by its name, and choosing one for "auto"."""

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
"""The back ends that "auto" tries, in order, each with a package that it cannot work without."""


class Backend(Protocol):
    """A family of devices, which is usually a module. Either function may raise an AdamasError."""

    def count(self) -> int: ...

    def open(self, index: int) -> Device: ...


def _plugins() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINTS) if entry.name not in _BUILT_IN}


def backend_names() -> list[str]:
    """Return the names of the built-in back ends, and then of those that other packages provide."""
    return [*_BUILT_IN, *sorted(_plugins())]


def backend_named(name: str) -> Backend:
    if name in _BUILT_IN:
        return import_module(_BUILT_IN[name])
    entry = _plugins()[name]
    try:
        backend: Backend = entry.load()
    except Exception as error:
        raise AdamasError(
            f"The package that provides {name} ({entry.value}) failed to load: {error!r}"
        ) from error
    return backend


def open_device(name: str) -> Device:
    """Open a device such as "cpu", "cuda:1" or "auto". Without a number, a rank gets a GPU of its own."""
    match = re.fullmatch(r"([^:]+)(?::([0-9]{1,6}))?", name) if isinstance(name, str) else None
    if match and name == "auto":
        return open_device(automatic_choice())
    if not match or (match[1] not in _BUILT_IN and match[1] not in _plugins()):
        known = ", ".join(f'"{each}"' for each in backend_names())
        raise AdamasError(
            f'There is no device {name!r}. Use "auto", {known}, or a numbered one such as "cuda:1".'
        )
    backend_name, number = match.groups()
    try:
        backend = backend_named(backend_name)
        index = int(number) if number else next(iter(_indices_by_preference(backend_name)), 0)
        count = backend.count()
        if index >= count:
            raise AdamasError(
                f"There are only {count} of that kind, numbered from 0. `adamas devices` lists them."
            )
        return backend.open(index)
    except AdamasError as error:
        raise AdamasError(f'The device "{name}" is not available. {error}') from None


def _indices_by_preference(name: str) -> list[int]:
    """List a back end's devices, starting from this rank's own. A machine's ranks take its GPUs in turn."""
    backend, rank = backend_named(name), local_rank().rank
    indices = list(range(backend.count()))
    if not rank or name not in _TRIED_BY_AUTO:
        return indices
    # All of CUDA's devices are GPUs, and to open one would take memory on it.
    gpus = indices if name == "cuda" else [index for index in indices if _is_gpu(backend, index)]
    own = rank % max(len(gpus), 1)
    return list(dict.fromkeys([*gpus[own:], *indices]))


def _is_gpu(backend: Backend, index: int) -> bool:
    try:
        return backend.open(index).is_gpu
    except AdamasError:
        return False


def _gpus() -> Iterator[Device | str]:
    """Yield each real GPU, or a message that says why it cannot be opened."""
    for name, package in _TRIED_BY_AUTO.items():
        try:
            indices = _indices_by_preference(name) if find_spec(package) else []
        except AbsentError:
            continue
        except AdamasError as error:
            yield f"{name}. {error}"
            continue
        for index in indices:
            try:
                device = backend_named(name).open(index)
            except SettingError:
                raise
            except AdamasError as error:
                yield f"{name}:{index}. {error}"
            else:
                if device.is_gpu:
                    yield device


@cache
def automatic_choice() -> str:
    """Return the name of the first real GPU that passes its self-test, or else "cpu".

    If there is any GPU, this says on standard error what it chose. Among a machine's ranks only the first
    says so, unless a GPU had to be passed over.
    """
    has_passed_over = False
    for gpu in _gpus():
        from adamas.devices.selftest import find_fault  # This loads LLVM.

        if isinstance(gpu, str):
            _say(f"Adamas is not using {gpu}")
        elif fault := find_fault(gpu, trusting_cache=True):
            _say(f"Adamas is not using {gpu.name}, which failed its self-test: {fault}")
        else:
            if has_passed_over or local_rank().rank == 0:
                _say(f"Adamas chose {gpu.name} ({gpu.description}).")
            return gpu.name
        has_passed_over = True
    if has_passed_over:
        _say("Adamas chose the cpu.")
    return "cpu"


def _say(message: str) -> None:
    print(message, file=sys.stderr)
