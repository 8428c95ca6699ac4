"""What the compiler needs to know about a device."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from adamas.graph.value import Value

WORK_PER_BYTE = 2
"""The operations that a byte read or written counts as."""


class Placement(Enum):
    BATCH = auto()
    """The kernel sees the whole batch, and shares out its own work."""
    BLOCK = auto()
    """It runs in a loop over blocks of rows, and each row of its results depends on that row alone."""
    BLOCK_SUM = auto()
    """It runs in such a loop, and adds each block's contribution to a result that has no rows."""


@dataclass(frozen=True)
class LoopCost:
    """What a loop over rows does, from which a target sizes its blocks."""

    work: int
    """Operations for each row, counting memory traffic as operations too."""
    row_bytes: int
    """The most bytes of one row that any kernel in it touches."""
    fixed_bytes: int
    """The most bytes that any kernel touches once a block, however few its rows."""
    sum_bytes: int
    """The bytes of partial sums that each chunk keeps."""
    over_time: bool = False
    """Whether it holds a loop over time, which reads its weights again at every time."""


class Target(ABC):
    """By default, every kernel sees the whole batch and takes an epilogue."""

    guard_bytes: int = 0
    """Bytes to leave unused round each buffer, in which case no memory is reused. For tests."""
    defers_writes: ClassVar[bool] = False
    """Whether updates wait for the last stage, where a device can launch them as one."""

    @abstractmethod
    def lower(self, value: Value, batch: int) -> Value:
        """`value` in ops for which the device has kernels. Layouts are chosen here, as packing ops.

        A `flops` attribute gives the textbook operation count: for each row, if the op reads or has rows.
        """

    def lower_in_loop(self, value: Value, batch: int) -> Value:
        """The same in a loop over time, all of whose kernels must have the loop's own placement."""
        return self.lower(value, batch)

    def placement(self, value: Value) -> Placement:
        """Where the kernel that starts with this lowered value runs."""
        return Placement.BATCH

    def takes_epilogue(self, value: Value) -> bool:
        """Whether its kernel can apply elementwise ops to the result before storing it."""
        return True

    def split_rows(self, batch: int, cost: LoopCost) -> tuple[int, int]:
        """The rows in a block, and the rows in a chunk: the blocks that one worker takes at a time."""
        return batch, batch
