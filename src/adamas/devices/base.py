"""The boundary that every device implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from adamas.compiler.plan import Computation
from adamas.errors import AdamasError

Array = NDArray[Any]
Memory = Any
"""An array that lives on a device. Only that device looks inside."""


@dataclass(frozen=True)
class KernelTime:
    name: str
    seconds: float
    """Of elapsed time: a kernel that keeps all threads busy for a second counts as one second."""
    flops: float


class Program(ABC):
    """A built computation. Any number of threads may run it at once."""

    @abstractmethod
    def run(self, arrays: Mapping[str, Memory | Array], rows: int, version: object = None) -> None:
        """Run as many steps as `rows` fill. Arrays with rows, and per-step arrays, are the host's.

        `version` is any object that compares unequal once the steady arrays have changed.
        """

    @abstractmethod
    def profile(self, arrays: Mapping[str, Memory | Array], rows: int) -> tuple[list[KernelTime], float]:
        """Do the same, and give each kernel's totals, in the order that they run, and the seconds in all."""


class Device(ABC):
    name: str

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def zeros(self, shape: tuple[int, ...]) -> Memory:
        """New float32 memory."""

    @abstractmethod
    def share(self, array: Array) -> Memory:
        """Make a contiguous array readable by programs, without a copy if the device can."""

    @abstractmethod
    def write(self, memory: Memory, array: Array) -> None: ...

    @abstractmethod
    def read(self, memory: Memory) -> Array:
        """The contents, which may be a view that the next run changes."""

    @abstractmethod
    def build(self, computation: Computation) -> Program: ...

    def require(self, size: int, purpose: str, remedy: str) -> None:
        """Refuse, before anything is allocated, what cannot fit."""
        if size > _ALWAYS_FITS and size > (free := self.free_bytes()):
            raise AdamasError(
                f"{purpose} needs {size / 1e9:,.2f} GB, but the {self.name} device has "
                f"{free / 1e9:,.2f} GB free. {remedy}"
            )


_ALWAYS_FITS = 16 << 20  # Asking how much is free takes longer than a small call.
