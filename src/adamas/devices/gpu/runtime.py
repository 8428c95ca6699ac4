"""The interface to a GPU's driver, which OpenCL and CUDA each implement."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from adamas.devices.base import Array
from adamas.errors import AdamasError
from adamas.kernels.c import Dialect
from adamas.kernels.gpu.limits import Limits
from adamas.kernels.gpu.tiles import Tile, ranked_tiles

Result = TypeVar("Result")
Allocation = Any
"""Device memory, which is freed when it is dropped."""
Module = Any
"""Loaded kernels, which are unloaded when it is dropped."""


class OutOfMemoryError(AdamasError):
    """The device could not allocate. It is still usable."""


class GroupTooLargeError(Exception):
    """Once built, a kernel turned out to need too many registers for a group of its size."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self.threads = threads


@dataclass(frozen=True, eq=False)
class Routine:
    """One way in which a library computes a product, always of a full batch."""

    library: str
    name: str
    """A name that is the same in every process, for one product, device and version of the library."""
    workspace_bytes: int
    bind: Callable[[Sequence[int]], Callable[[], None]] = field(repr=False)
    """Maps the addresses of the operands, the result and the workspace to a function that queues it."""


@dataclass(frozen=True)
class Call:
    """One launch on a one-dimensional grid. Its arguments are the pointers, and then `numbers` as uint32.

    If `module` is a `Routine`, there is no grid, and each pointer has an offset in bytes.
    """

    module: Module
    name: str
    groups: int
    threads: int
    pointers: Sequence[Allocation]
    offsets: Sequence[int]
    time: int | None = None
    """The time, in a time loop. The loop's calls differ in nothing else, and share their `offsets` object."""

    @property
    def numbers(self) -> list[int]:
        return [*self.offsets] if self.time is None else [*self.offsets, self.time]


class Runtime(ABC):
    """One GPU, with two in-order queues: one computes, and one uploads meanwhile.

    Every method is called inside `session`. Arrays are contiguous bytes, and offsets count bytes.
    """

    name: str
    """The name as users write it, such as `cuda:0`."""
    description: str
    """The hardware and the driver's version. Cached choices and self-tests are kept under it."""
    is_gpu: bool
    limits: Limits
    dialect: Dialect

    def __init__(self) -> None:
        self._process = os.getpid()
        self._lock = threading.RLock()

    @contextmanager
    def session(self) -> Iterator[None]:
        """Reserve the device for this thread. Sessions may nest."""
        refuse_after_fork(self._process, self.name)
        with self._lock, self._driver_calls():
            yield

    def tiles(self) -> list[Tile]:
        """Return the tiles that the device can run, largest first, or raise an error if there are none."""
        if not (fitting := ranked_tiles(self.limits, 1, 1, 1)[::-1]):
            raise AdamasError(f"{self.name} ({self.description}) is too limited for Adamas: {self.limits}.")
        return fitting

    def within_limits(self, build: Callable[[], Result]) -> Result:
        """Call `build`, and again with smaller groups for as long as a kernel needs too many registers."""
        while True:
            try:
                return build()
            except GroupTooLargeError as error:
                self.limits = replace(self.limits, threads=error.threads // 2)
                self.tiles()

    @abstractmethod
    def _driver_calls(self) -> AbstractContextManager[None]:
        """Make the device current, and turn the driver's errors into AdamasError or OutOfMemoryError."""

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def allocate(self, size: int) -> Allocation:
        """Return zeroed memory. If there is too little, this call raises, not a later use."""

    @abstractmethod
    def identity(self, allocation: Allocation) -> int:
        """Return a number for this memory. Recorded calls work on whichever allocation has their number."""

    @abstractmethod
    def pinned(self, size: int) -> Array:
        """Return host bytes that the device can copy while it computes. Any view keeps them alive."""

    @abstractmethod
    def write(self, allocation: Allocation, offset: int, array: Array) -> None:
        """Copy to the device after all that is queued, and wait until it is done."""

    @abstractmethod
    def read(self, allocation: Allocation, offset: int, array: Array) -> None:
        """Copy from the device after all that is queued, and wait until it is done."""

    @abstractmethod
    def upload(self, allocation: Allocation, offset: int, pinned: Array) -> None:
        """Queue a copy into memory that no queued kernel uses. Kernels that are queued later wait for it."""

    @abstractmethod
    def download(self, allocation: Allocation, offset: int, pinned: Array) -> Callable[[], None]:
        """Queue a copy after all the queued kernels, and return a function that waits for it."""

    @abstractmethod
    def finish(self) -> None:
        """Wait until both queues are empty."""

    @abstractmethod
    def build(self, source: str) -> Module:
        """Compile and load. A failure raises AdamasError with the compiler's log."""

    @abstractmethod
    def record(self, calls: Sequence[Call]) -> Callable[[], None]:
        """Return a function that queues the calls in order, without waiting. It keeps no allocation alive."""

    @abstractmethod
    def seconds(self, call: Call) -> float:
        """Run the call after all that is queued, and return its time by the device's clock."""

    def launch(self, call: Call) -> None:
        """Queue one call, once."""
        self.record([call])()

    def queue_write(self, allocation: Allocation, offset: int, pinned: Array) -> None:
        """Copy to the device after all that is queued. The copy may go on until the next wait."""
        self.write(allocation, offset, pinned)

    def address(self, allocation: Allocation) -> int | None:
        """Return where other libraries find this memory, if the driver has such addresses."""
        return None

    def borrow(self, address: int, owner: object) -> Allocation:
        """Return another library's memory as an allocation, once all that is queued to write it is done."""
        raise NotImplementedError


def refuse_after_fork(process: int, name: str) -> None:
    if process != os.getpid():
        raise AdamasError(
            f"The {name} device was opened before this process was forked, and drivers do not survive that. "
            'Start workers with the "spawn" method, or move the model with model.to("cpu") before forking.'
        )
