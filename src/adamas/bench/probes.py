"""Questions about devices and libraries. They are asked in a worker, since a driver may crash or hang."""

from importlib import import_module

from adamas.bench.contenders import contender_of
from adamas.bench.timing import versions_of
from adamas.devices.base import AbsentError
from adamas.devices.choice import kind_named, open_device


def devices_of(kind: str) -> list[str]:
    try:
        return [f"{kind}:{index}" for index in range(kind_named(kind).count())]
    except AbsentError:
        return []


def describe_device(name: str) -> tuple[str, str, bool]:
    """Its full name, what it is, and whether that is a GPU."""
    device = open_device(name)
    return device.name, device.description, device.is_gpu


def describe_library(name: str) -> str:
    """Importing it is the test of whether it works."""
    for library in contender_of(name).libraries:
        import_module(library)
    return ", ".join(f"{library} {version}" for library, version in versions_of(name).items())


def torch_has_cuda() -> bool:
    return bool(import_module("torch").cuda.is_available())
