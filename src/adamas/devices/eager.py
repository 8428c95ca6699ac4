"""The interface that a device offers tensors: single ops, run at once, on arrays of any size and strides."""

import math
import sys
from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from adamas.graph.value import Shape
from adamas.kernels.formulas import Formula


class Strided(NamedTuple):
    """A view of a vector in a device's memory. The offset and the strides count elements."""

    memory: Any
    dtype: str
    offset: int
    shape: Shape
    strides: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> range:
        """The range from the lowest index that the view reaches to the highest, if it is not empty."""
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        return range(
            self.offset + sum(n for n in reaches if n < 0), self.offset + sum(n for n in reaches if n > 0) + 1
        )


Operand = Strided | float


class Eager(ABC):
    """A device's ops on views.

    Callers have checked everything: shapes agree, nothing is empty, and `out` overlaps no other view.
    """

    @abstractmethod
    def empty(self, size: int, dtype: str) -> Any:
        """Allocate a vector, which may hold anything."""

    @abstractmethod
    def from_host(self, flat: NDArray[Any]) -> Any:
        """Return a vector on the device with these numbers. On the CPU it is the array itself."""

    @abstractmethod
    def to_host(self, view: Strided) -> NDArray[Any]:
        """Return a view's elements as a NumPy array. On the CPU it shares their memory."""

    @abstractmethod
    def for_program(self, view: Strided) -> Any:
        """Return a view in C order as a program's argument, or None if it cannot be one where it lies."""

    @abstractmethod
    def may_overlap(self, a: Any, b: Any) -> bool:
        """Return whether two vectors may have memory in common."""

    @abstractmethod
    def is_writeable(self, memory: Any) -> bool: ...

    @abstractmethod
    def apply(self, formula: Formula, out: Strided, operands: Sequence[Operand]) -> None:
        """Evaluate a formula at each element. All views have one shape, and `out` may be an operand."""

    @abstractmethod
    def reduce(self, op: str, formula: Formula, out: Strided, operands: Sequence[Strided]) -> None:
        """Write the "sum" or "max" of a formula over the operands' last axis, which `out` lacks."""

    @abstractmethod
    def matmul(self, a: Strided, b: Strided, out: Strided) -> None:
        """Multiply two float32 matrices."""

    def to_device_array(self, view: Strided) -> NDArray[Any]:
        """Return a NumPy array at the device's own addresses, for DLPack. The host must never read it."""
        raise NotImplementedError

    def from_device_array(self, flat: NDArray[Any]) -> Any:
        """Return the device's vector at the addresses of such an array, which another library owns."""
        raise NotImplementedError


class Axis(NamedTuple):
    length: int
    strides: Shape
    """Its stride in each of several arrays."""


def merge_axes(shape: Shape, strides: Sequence[Shape], leader: int = 0) -> list[Axis]:
    """Return the fewest axes that visit the same elements in each of several arrays of one shape.

    They are ordered from the smallest stride in the array number `leader` to its largest.
    """
    axes = [Axis(*axis) for axis in zip(shape, zip(*strides, strict=True), strict=True) if axis[0] > 1]
    result: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: abs(axis.strides[leader]) or math.inf):
        if result and axis.strides == tuple(stride * result[-1].length for stride in result[-1].strides):
            result[-1] = Axis(result[-1].length * axis.length, result[-1].strides)
        else:
            result.append(axis)
    return result


@lru_cache(maxsize=1024)
def dense_strides(shape: Shape, like: Shape = ()) -> Shape:
    """Return strides that leave no gaps: in the order of the strides `like`, or else in C order."""
    strides, stride = [0] * len(shape), 1
    for axis in sorted(range(len(shape)), key=lambda axis: (abs(like[axis]) if like else 0, -axis)):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return tuple(strides)


def bits_of(number: float) -> int:
    """Return the bits of a number as a float32."""
    return int.from_bytes(array("f", [number]), sys.byteorder)


def on_host(view: Strided) -> NDArray[Any]:
    """Return a view whose memory is a NumPy vector as a NumPy array."""
    memory, dtype, offset, shape, strides = view
    size = memory.itemsize
    start = offset * size if all(shape) else 0  # An empty view may start outside its memory.
    return np.ndarray(shape, dtype, memory, start, [stride * size for stride in strides])
