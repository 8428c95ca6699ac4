"""Finding which devices and libraries work. This runs in a worker, since a driver may crash or hang."""

from importlib import import_module

from adamas.bench.contenders import contender_of, library_versions
from adamas.devices.base import AbsentError
from adamas.devices.choice import backend_named, open_device


def list_devices(kind: str) -> list[str]:
    try:
        return [f"{kind}:{index}" for index in range(backend_named(kind).count())]
    except AbsentError:
        return []


def describe_device(name: str) -> tuple[str, str, bool]:
    """Open a device, and return its full name, its description, and whether it is a GPU."""
    device = open_device(name)
    return device.name, device.description, device.is_gpu


def describe_libraries(contender: str) -> str:
    """Import a contender's libraries, to prove that they work, and return their names and versions."""
    for library in contender_of(contender).libraries:
        import_module(library)
    return ", ".join(f"{library} {version}" for library, version in library_versions(contender).items())


def torch_has_cuda() -> bool:
    return bool(import_module("torch").cuda.is_available())
