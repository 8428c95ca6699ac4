"""The questions that the compiler asks about a device."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, Self

from adamas.graph.value import Value

WORK_PER_BYTE = 2
"""How many operations one byte of memory traffic counts as."""


class Placement(Enum):
    """How a kernel meets the rows of a batch."""

    BATCH = auto()
    """The kernel sees the whole batch, and divides its own work among threads."""
    BLOCK = auto()
    """It runs in a loop over blocks of rows, and each row of its results depends on that row alone."""
    BLOCK_SUM = auto()
    """It runs in such a loop, and adds each block's contribution to a result that has no rows."""


@dataclass(frozen=True)
class LoopCost:
    """The measurements of a row loop from which a target chooses the size of its blocks."""

    work: int
    """The operations for each row, counting memory traffic as operations too."""
    row_bytes: int
    """The most bytes of one row that any of its kernels touches."""
    fixed_bytes: int
    """The most bytes that any of its kernels touches once for each block, however few rows that has."""
    sum_bytes: int
    """The bytes of partial sums that each chunk keeps."""
    over_time: bool = False
    """Whether it contains a time loop, which reads its weights again at every time."""
    has_inferred_rows: bool = False


class Target(ABC):
    """A device's choices. By default, every kernel sees the whole batch and takes an epilogue."""

    guard_bytes: int = 0
    """The bytes to leave unused round each buffer, for tests. If there are any, no memory is reused."""
    defers_writes: ClassVar[bool] = False
    """Whether updates wait for the last stage, where the device can launch them all at once."""
    takes_any_offset: ClassVar[bool] = False
    """Whether a kernel's buffer may start at any element of an array."""
    fuses_attention: ClassVar[bool] = False
    """Whether it has kernels for attention's ops. If not, it gets them in plain ops."""

    @abstractmethod
    def lower(self, value: Value, batch: int) -> Value:
        """Return `value` in ops for which the device has kernels. Layouts are chosen here, as packing ops.

        A `flops` attribute gives the textbook operation count, which is for one row if the op has or reads
        rows. `batch` is the most rows that the op will see.
        """

    def lower_in_loop(self, value: Value, batch: int) -> Value:
        """Lower a value of a time loop's body, all of whose kernels must have the loop's own placement."""
        return self.lower(value, batch)

    def placement(self, value: Value) -> Placement:
        """Return the placement of a kernel that starts with this lowered value."""
        return Placement.BATCH

    def takes_epilogue(self, value: Value) -> bool:
        """Return whether this value's kernel can apply elementwise ops to its result before storing it."""
        return True

    def split_rows(self, batch: int, cost: LoopCost) -> tuple[int, int]:
        """Return the rows in a block, and the rows in a chunk: the blocks that one worker takes at a time."""
        return batch, batch

    def prefers_rows(self, rows: int, row_size: int) -> bool:
        """Return whether products with fixed shapes should run by rows, given the longest row among them."""
        return True

    def for_transformer(self) -> Self:
        """Return the target for a graph with attention. No released run fixes the order of its sums."""
        return self

    def for_fixed_shapes(self, *, keeps_nan: bool, expects_zeros: bool) -> Self:
        """Return the target for a traced function. With `keeps_nan`, zero times NaN or infinity is NaN."""
        return self
