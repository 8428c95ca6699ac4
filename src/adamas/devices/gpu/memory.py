"""Arrays on a GPU, and host arrays that may be moved there."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adamas.devices.base import Array
from adamas.devices.gpu.runtime import Allocation, Runtime
from adamas.graph.dtypes import converted

_PIECE_BYTES = 32 << 20


def device_type(dtype: str) -> str:
    """Return the type that an array has on a GPU. Many have no float64, so it is narrowed for all."""
    return "float32" if dtype == "float64" else dtype


WHOLE_PARTS = "whole parts of "
"""What the name starts with of the int64 that the host makes of float64 data, for casts to integers."""


def whole_parts(memory: "Array | HostArray") -> "Array | HostArray":
    """Return float64 data truncated to int64."""
    return memory.whole_parts if isinstance(memory, HostArray) else converted(memory, "int64")


def as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


@dataclass(frozen=True, eq=False)
class DeviceArray:
    allocation: Allocation
    shape: tuple[int, ...]
    dtype: str

    @staticmethod
    def zeros(runtime: Runtime, shape: tuple[int, ...], dtype: str) -> "DeviceArray":
        return DeviceArray(runtime.allocate(math.prod(shape) * np.dtype(dtype).itemsize), shape, dtype)

    def write(self, runtime: Runtime, array: Array) -> None:
        """Copy `array` to the device a piece at a time, so that converting its type makes no whole copy."""
        if array.shape != self.shape:
            raise ValueError(f"{array.shape} written to {self.shape}")
        elements, size = array.reshape(-1), np.dtype(self.dtype).itemsize
        for start in range(0, array.size, _PIECE_BYTES // size):
            piece = np.ascontiguousarray(elements[start : start + _PIECE_BYTES // size], self.dtype)
            runtime.write(self.allocation, start * size, as_bytes(piece))

    def read(self, runtime: Runtime) -> Array:
        array = np.empty(self.shape, self.dtype)
        runtime.read(self.allocation, 0, as_bytes(array))
        return array


class HostArray:
    """A host array that a program moves to the device, once, if it fits."""

    def __init__(self, host: Array, *, is_streamed: bool = False) -> None:
        self.host = host
        self.shape = host.shape
        self.dtype = device_type(host.dtype.name)
        self.resident: DeviceArray | None = None
        self.is_streamed = is_streamed

    @cached_property
    def whole_parts(self) -> "HostArray":
        return HostArray(converted(self.host, "int64"), is_streamed=self.is_streamed)

    @property
    def bytes_to_move(self) -> int:
        return 0 if self.resident else self.host.size * np.dtype(self.dtype).itemsize

    def move(self, runtime: Runtime) -> DeviceArray:
        """Return the array on the device, copying it there the first time."""
        if self.resident is None:
            copy = DeviceArray.zeros(runtime, self.shape, self.dtype)
            copy.write(runtime, self.host)
            self.resident = copy
        return self.resident
