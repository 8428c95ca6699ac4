"""DLPack, by which tensors share memory with other libraries.

NumPy makes and reads the capsules. For CUDA's memory it is given an array that it never reads, and the
capsule's device is rewritten on the way.
"""

import ctypes
from typing import Any

import numpy as np

from adamas.devices.eager import Strided
from adamas.errors import AdamasError
from adamas.tracing.eager_context import EagerContext, can_be_shared, eager_context_on, layout_of

_CPU, _CUDA, _OPENCL, _OTHER = 1, 2, 4, 12
_KINDS = {"cpu": _CPU, "cuda": _CUDA, "opencl": _OPENCL}
_DEVICE_AT = {b"dltensor": 8, b"dltensor_versioned": 40}
"""Where each kind of capsule keeps the kind and number of its device, in bytes."""


def device_of(shop: EagerContext) -> tuple[int, int]:
    kind, _, number = shop.device.name.partition(":")
    return _KINDS.get(kind, _OTHER), int(number or 0)


def exported(shop: EagerContext, view: Strided, options: dict[str, Any]) -> Any:
    options = {name: value for name, value in options.items() if value is not None}
    own, wanted = device_of(shop), options.pop("dl_device", None)
    if own[0] == _CPU and wanted in (None, own):
        return shop.eager.to_host(view).__dlpack__(**options)
    options.pop("stream", None)  # The device finishes its work first, so any stream may follow.
    copy = options.pop("copy", None)
    if wanted == (_CPU, 0) and copy is not False:
        return shop.eager.to_host(view).__dlpack__(**options)
    if own[0] != _CUDA or wanted not in (None, own):
        raise BufferError(
            f"A tensor on {shop.device.name} cannot be shared there. Copy it, with numpy() or to()."
        )
    return _relabelled(shop.eager.lent(shop.copy(view) if copy else view).__dlpack__(**options), own)


def on_the_host(array: Any) -> Any:
    """`array`, as a NumPy array if it has only DLPack to offer."""
    if not hasattr(array, "__dlpack__") or hasattr(array, "__array__"):
        return array
    return _imported(array)


def on_a_gpu(array: Any) -> tuple[EagerContext, Strided] | None:
    """A view of another library's CUDA array, if that is what this is."""
    kind, number = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (_CPU, 0)
    if kind != _CUDA:
        return None
    shop = eager_context_on(f"cuda:{number}")
    unread = _imported(_PosingAsHost(array))
    if not can_be_shared(unread):
        raise AdamasError(f"An array on a GPU must be float32 or boolean, but this is {unread.dtype}.")
    view = layout_of(unread)
    return shop, view._replace(memory=shop.eager.borrowed(view.memory))


def _imported(array: Any) -> Any:
    try:
        return np.from_dlpack(array)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise AdamasError(f"The array cannot be taken by DLPack: {error}") from None


class _PosingAsHost:
    def __init__(self, array: Any) -> None:
        self._array = array

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU, 0

    def __dlpack__(self, **options: Any) -> Any:
        versions = {"max_version": options["max_version"]} if "max_version" in options else {}
        return _relabelled(self._array.__dlpack__(**versions), (_CPU, 0))


def _relabelled(capsule: Any, device: tuple[int, int]) -> Any:
    from adamas.devices.cpu.builtins import c_function  # It loads LLVM.

    name = c_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)
    opened = c_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    (ctypes.c_int32 * 2).from_address(opened(capsule, name) + _DEVICE_AT[name])[:] = list(device)
    return capsule
