"""The interface that every device implements: a `Device` holds memory, and builds `Program`s."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from adamas.compiler.plan import Computation, Cuts, Plan
from adamas.devices.cpu import system
from adamas.errors import AdamasError
from adamas.graph.value import ANY

if TYPE_CHECKING:
    from adamas.devices.eager import Eager

Array = NDArray[Any]
Memory = Any
"""An array that lives on a device. Only that device looks inside it."""

_ALWAYS_FITS = 16 << 20  # Asking how much memory is free takes longer than a small call.


class AbsentError(AdamasError):
    """The hardware, driver or package is not here at all, as opposed to being here and not working."""


class SettingError(AdamasError):
    """The user's setting for a device cannot be met, so "auto" must not quietly take another device."""


@dataclass(frozen=True)
class KernelTime:
    name: str
    seconds: float
    """Elapsed time: a kernel that keeps all threads busy for a second counts as one second."""
    flops: float


class Program(ABC):
    """A computation that has been built for a device. Any number of threads may run it at once."""

    work = sys.maxsize
    """The number of operations in a full step, if the device counts them."""
    strips: Mapping[str, Cuts] = MappingProxyType({})
    """The `strips` of its computation, if the device supports them."""

    @abstractmethod
    def run(self, arrays: Mapping[str, Memory | Array], rows: int, version: object = None) -> None:
        """Run a step for each batch of `rows` rows. The last batch may be short.

        Arrays with rows, and arrays with an entry for each step, are NumPy arrays on the host. `version` is
        any object that compares unequal once the computation's steady arrays have changed.
        """

    @abstractmethod
    def profile(self, arrays: Mapping[str, Memory | Array], rows: int) -> tuple[list[KernelTime], float]:
        """Run as `run` does, and return each kernel's totals, in the order that they run, and the seconds."""

    def rest(self) -> None:  # noqa: B027 - A device need not be able to.
        """Give back any large memory that only a run needs, since the next may be long in coming."""


class Device(ABC):
    name: str
    """The name as users write it, such as `opencl:0`."""
    description: str
    """The hardware and its driver. The result of a self-test is cached under this."""
    is_gpu = False
    exchanges = False
    """Whether its programs can add up gradients over a computation's ranks."""
    updates_strips = False
    """Whether it can also build a computation that has `strips`."""

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def zeros(self, shape: tuple[int, ...]) -> Memory:
        """Allocate zeroed float32 memory."""

    def zeros_of_type(self, shape: tuple[int, ...], dtype: str) -> Memory:
        """Allocate zeroed memory of any of the graph's types. A device need only have float32."""
        if dtype != "float32":
            raise AdamasError(f"The {self.name} device holds weights of float32, but none of {dtype}.")
        return self.zeros(shape)

    @abstractmethod
    def share(self, array: Array) -> Memory:
        """Make a contiguous host array readable by programs, without a copy if the device can."""

    def lend(self, array: Array) -> Memory:
        """Do as `share` does, for an array that one run reads once, and so is not worth keeping there."""
        return self.share(array)

    @abstractmethod
    def write(self, memory: Memory, array: Array) -> None:
        """Copy a host array into the device's memory."""

    @abstractmethod
    def read(self, memory: Memory) -> Array:
        """Return the memory's contents on the host. They may be a view that the next run changes."""

    @abstractmethod
    def build(self, computation: Computation) -> Program: ...

    def eager(self) -> "Eager":
        """Return the object that runs tensors' ops. A device need not have one."""
        raise AdamasError(f"The {self.name} device runs models, but holds no tensors.")

    def require(self, size: int, purpose: str, remedy: str) -> None:
        """Raise an error that names a purpose and a remedy, unless `size` bytes are free on the device."""
        _require(size, self.name, self.free_bytes, purpose, remedy)

    def require_for(self, computation: Computation, size: int) -> None:
        """Raise an error unless the `size` bytes that running a computation takes are free."""
        purpose = f"Running this network on batches of {computation.batch:,} rows"
        self.require(size, purpose, "Use a smaller batch_size or a smaller network.")


def require_on_host(size: int, purpose: str, remedy: str) -> None:
    """Raise an error that names a purpose and a remedy, unless `size` bytes of the host's memory are free."""
    _require(size, "cpu", system.free_memory, purpose, remedy)


def _require(size: int, name: str, free_bytes: Callable[[], int], purpose: str, remedy: str) -> None:
    if size > _ALWAYS_FITS and size > (free := free_bytes()):
        raise AdamasError(
            f"{purpose} needs {size / 1e9:,.2f} GB, but the {name} device has "
            f"{free / 1e9:,.2f} GB free. {remedy}"
        )


@lru_cache(maxsize=64)
def type_name(dtype: np.dtype[Any]) -> str:
    """Return `dtype.name`, which NumPy takes microseconds to work out."""
    return dtype.name


def expected_shape(plan: Plan, name: str, rows: int, steps: int, any_length: int) -> tuple[int, ...]:
    """Return the shape that one of a plan's arrays must have in a run of `rows` rows and `steps` steps."""
    value = plan.arrays[name]
    if name in plan.computation.per_step:
        return (steps, *value.shape)
    if value.has_rows:
        return (rows, *value.shape[1:])
    if value.shape[:1] == (ANY,):
        return (any_length, *value.shape[1:])
    return value.shape


def check_array(plan: Plan, name: str, array: Memory, rows: int, dtype: str) -> None:
    """Raise a ValueError unless an array is what the plan expects, since generated code checks nothing."""
    wanted, computation = plan.arrays[name], plan.computation
    steps = -(-rows // computation.batch)
    shape = expected_shape(plan, name, rows, steps, array.shape[0] if array.shape else 1)
    is_usable = not isinstance(array, np.ndarray) or (
        array.flags.c_contiguous
        and array.dtype.isnative
        and (array.flags.writeable or name not in computation.writes)
    )
    if array.shape != shape or dtype != wanted.dtype or not is_usable:
        raise ValueError(f"{name} is {dtype}{array.shape}, not a contiguous {wanted.dtype}{shape}")
