"""What a device offers tensors: single ops, run at once, on arrays with any sizes and strides."""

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
    """A view of a flat piece of a device's memory. The offset and the strides count elements."""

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
        """From the first element that it reaches to the last, if it is not empty."""
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        return range(
            self.offset + sum(n for n in reaches if n < 0), self.offset + sum(n for n in reaches if n > 0) + 1
        )


Operand = Strided | float


class Eager(ABC):
    """Callers have checked everything: shapes agree, nothing is empty, and `out` overlaps no other view."""

    @abstractmethod
    def empty(self, size: int, dtype: str) -> Any:
        """New flat memory, which may hold anything."""

    @abstractmethod
    def from_host(self, flat: NDArray[Any]) -> Any:
        """Flat memory with these numbers, which on the host is the array itself."""

    @abstractmethod
    def to_host(self, view: Strided) -> NDArray[Any]:
        """Likewise, with no copy on the host."""

    @abstractmethod
    def for_program(self, view: Strided) -> Any:
        """A view in C order as an array that programs take, or None if they cannot take it where it lies."""

    @abstractmethod
    def may_overlap(self, a: Any, b: Any) -> bool:
        """Of two memories."""

    @abstractmethod
    def is_writeable(self, memory: Any) -> bool: ...

    @abstractmethod
    def apply(self, formula: Formula, out: Strided, operands: Sequence[Operand]) -> None:
        """All views have one shape. `out` may be the very same view as an operand."""

    @abstractmethod
    def reduce(self, op: str, formula: Formula, out: Strided, operands: Sequence[Strided]) -> None:
        """The `sum` or `max` of the formula over the operands' last axis, which `out` lacks."""

    @abstractmethod
    def matmul(self, a: Strided, b: Strided, out: Strided) -> None:
        """Of float32 matrices."""

    def lent(self, view: Strided) -> NDArray[Any]:
        """For DLPack on CUDA: an array at the device's own addresses, which the host must never read."""
        raise NotImplementedError

    def borrowed(self, flat: NDArray[Any]) -> Any:
        """Flat memory from such an array."""
        raise NotImplementedError


class Axis(NamedTuple):
    length: int
    strides: Shape
    """In each of several arrays."""


def merged(shape: Shape, strides: Sequence[Shape], leader: int = 0) -> list[Axis]:
    """The fewest axes that visit the same elements, from the leader's closest together to its farthest."""
    axes = [
        Axis(length, steps)
        for length, steps in zip(shape, zip(*strides, strict=True), strict=True)
        if length > 1
    ]
    found: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: abs(axis.strides[leader]) or math.inf):
        if found and axis.strides == tuple(stride * found[-1].length for stride in found[-1].strides):
            found[-1] = Axis(found[-1].length * axis.length, found[-1].strides)
        else:
            found.append(axis)
    return found


@lru_cache(maxsize=1024)
def dense(shape: Shape, like: Shape = ()) -> Shape:
    """Strides without gaps: in the order of the strides `like`, or else in C order."""
    strides, stride = [0] * len(shape), 1
    for axis in sorted(range(len(shape)), key=lambda axis: (abs(like[axis]) if like else 0, -axis)):
        strides[axis], stride = stride, stride * max(shape[axis], 1)
    return tuple(strides)


def bits_of(number: float) -> int:
    """As a float32."""
    return int.from_bytes(array("f", [number]), sys.byteorder)


def on_host(view: Strided) -> NDArray[Any]:
    """Of a view whose memory is a NumPy vector."""
    memory, dtype, offset, shape, strides = view
    size = memory.itemsize
    return np.ndarray(shape, dtype, memory, offset * size * all(shape), [n * size for n in strides])
