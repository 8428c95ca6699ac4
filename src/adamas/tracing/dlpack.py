"""DLPack, the protocol by which tensors share memory with other libraries.

NumPy makes and reads the capsules. For CUDA's memory it is given an array at the GPU's addresses, which it
never reads, and the device that the capsule names is rewritten on the way.
"""

import ctypes
from typing import Any

import numpy as np

from adamas.devices.eager import Strided
from adamas.errors import AdamasError
from adamas.graph.dtypes import DTYPES
from adamas.tracing import views
from adamas.tracing.eager_context import EagerContext, eager_context_on

_CPU, _CUDA, _OPENCL, _OTHER = 1, 2, 4, 12
_DEVICE_TYPES = {"cpu": _CPU, "cuda": _CUDA, "opencl": _OPENCL}
_HOST = (_CPU, 0)
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}
"""Where a capsule of each name keeps its device's type and number, in bytes."""


def device_of(context: EagerContext) -> tuple[int, int]:
    """Return a device's type and number, as DLPack counts them."""
    name, _, number = context.device.name.partition(":")
    return _DEVICE_TYPES.get(name, _OTHER), int(number or 0)


def to_capsule(context: EagerContext, view: Strided, options: dict[str, Any]) -> Any:
    """Export a view, given the keyword arguments of `__dlpack__`."""
    options = {name: value for name, value in options.items() if value is not None}
    device = device_of(context)
    wanted = options.pop("dl_device", device)
    if wanted == device == _HOST:
        return context.eager.to_host(view).__dlpack__(**options)
    options.pop("stream", None)  # The device finishes its work first, so any stream may follow.
    copy = options.pop("copy", None)
    if wanted == _HOST and copy is not False:
        return context.eager.to_host(view).__dlpack__(**options)
    if device[0] != _CUDA or wanted != device:
        raise BufferError(
            f"A tensor on {context.device.name} cannot be shared there. Copy it, with numpy() or to()."
        )
    array = context.eager.to_device_array(context.copy(view) if copy else view)
    return _with_device(array.__dlpack__(**options), device)


def from_host(array: Any) -> Any:
    """Convert an object that offers only DLPack to a NumPy array, and return any other as it is."""
    if not hasattr(array, "__dlpack__") or hasattr(array, "__array__"):
        return array
    return _import(array)


def from_cuda(array: Any) -> tuple[EagerContext, Strided] | None:
    """Return a view of another library's CUDA array, or None if `array` is anything else."""
    device_type, number = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else _HOST
    if device_type != _CUDA:
        return None
    context = eager_context_on(f"cuda:{number}")
    device_array = _import(_LabelledAsHost(array))
    if not any(views.can_be_shared(device_array, dtype) for dtype in DTYPES):
        raise AdamasError(f"An array on a GPU must be {', '.join(DTYPES)}, but this is {device_array.dtype}.")
    view = views.view_of_array(device_array)
    return context, view._replace(memory=context.eager.from_device_array(view.memory))


def _import(array: Any) -> Any:
    try:
        return np.from_dlpack(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise AdamasError(f"The array cannot be taken by DLPack: {error}") from None


class _LabelledAsHost:
    """A CUDA array that claims to be on the host, so that NumPy will import it."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __dlpack_device__(self) -> tuple[int, int]:
        return _HOST

    def __dlpack__(self, **options: Any) -> Any:
        versions = {"max_version": options["max_version"]} if "max_version" in options else {}
        return _with_device(self._array.__dlpack__(**versions), _HOST)


def _with_device(capsule: Any, device: tuple[int, int]) -> Any:
    """Overwrite the device that a capsule names, and return the capsule."""
    from adamas.devices.cpu.builtins import capsule_name, capsule_pointer  # This loads LLVM.

    address = capsule_pointer(capsule) + _DEVICE_OFFSETS[capsule_name(capsule)]
    (ctypes.c_int32 * 2).from_address(address)[:] = list(device)
    return capsule
