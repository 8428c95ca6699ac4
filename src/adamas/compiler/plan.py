"""The compiler's input, a `Computation`, and its output, a `Plan`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from adamas.compiler.target import Placement
from adamas.graph.value import Value
from adamas.process_group import SINGLE_PROCESS, ProcessGroup

Cuts = tuple[int, ...]
"""The position at which each rank's part begins, and then the one at which the last part ends."""


@dataclass(frozen=True)
class Computation:
    """The graph of one step. A run repeats it, moving on by a batch in every array that has rows.

    If no value has `ROWS`, the compiler looks for the rows itself: see `row_inference`.
    """

    writes: Mapping[str, Value]
    """The arrays that a step writes. One that is also a parameter is read as it was before the step."""
    batch: int
    """The most rows in a step."""
    per_step: frozenset[str] = frozenset()
    """The arrays that have one more axis in front, of which each step reads or writes its own entry."""
    steady: frozenset[str] = frozenset()
    """The parameters that rarely change between runs. What depends on them alone is computed once."""
    ranks: ProcessGroup = SINGLE_PROCESS
    """The processes that share each step's rows. All run the same number of steps, one run at a time."""
    strips: Mapping[str, Cuts] = field(default_factory=dict)
    """The matrices of which each rank reads and writes only its own lines."""
    is_training: bool = False
    """Whether a step with fixed shapes minimizes a loss. Only then may its products take 0 * NaN as 0."""


@dataclass(frozen=True)
class Kernel:
    """A fused piece of graph. It names nothing outside itself, so equal layers share one kernel."""

    slots: tuple[Value, ...]
    """A parameter for each buffer, in the order of a launch's buffers."""
    anchor: Value | None
    """The one op that is not elementwise, and that decides the loop nest."""
    stores: tuple[tuple[Value, Value], ...]
    """Pairs of a slot and the value written to it. All have as many elements as the anchor.

    In a loop over time, a slot may be a sequence of such values.
    """
    placement: Placement
    rows: int
    """The most rows in one launch."""
    min_rows: int = 1
    """The fewest rows in one launch."""

    @property
    def fingerprint(self) -> bytes:
        """The bytes that identify the kernel in a cache."""
        values = [*self.slots, *(value for pair in self.stores for value in pair)]
        rows = f"{self.min_rows} to {self.rows}" if self.min_rows > 1 else str(self.rows)
        return f"{self.placement.name} {rows} ".encode() + b"".join(value.digest for value in values)


class Arena(Enum):
    """A block of memory in which a plan places its temporary values."""

    SHARED = "shared"
    WORKER = "worker"
    """Each worker has its own. It holds one block of rows, which never leaves the cache."""
    COMMON = "common"
    """It holds swaps, and has one layout on all ranks. If all map the same memory, nothing need be sent."""


@dataclass(frozen=True)
class Buffer:
    """Where one argument of a kernel lies in memory."""

    home: Arena | str
    """An arena, or the name of one of the caller's arrays."""
    offset: int = 0
    size: int = 0
    row_bytes: int = 0
    """How far a block's part lies from the start, for each row that comes before the block."""
    chunk_bytes: int = 0
    """How far a chunk's partial sum lies from the start, for each chunk that comes before it."""


@dataclass(frozen=True)
class Launch:
    """A kernel together with the buffers that it runs on."""

    kernel: Kernel
    buffers: tuple[Buffer, ...]
    name: str
    flops: int
    """The operations for a full batch, over all the times of a time loop."""


@dataclass(frozen=True, eq=False)
class TimeLoop:
    """Stages that run once for each time, after those in `before`. Their kernels are told the time."""

    before: tuple["Stage", ...]
    stages: tuple["Stage", ...]
    times: range


@dataclass(frozen=True)
class RowLoop:
    """Launches that take one block of rows through all their kernels before the next block starts."""

    launches: tuple[Launch | TimeLoop, ...]
    block_rows: int
    chunk_rows: int
    sums: tuple[Buffer, ...]
    """The buffers of partial sums. Each chunk first zeroes its own, even if a short batch leaves it empty."""
    fixed_rows: int = 0
    """The number of rows that the loop always runs over, or 0 if it runs over the step's batch."""


@dataclass(frozen=True)
class Exchange:
    """The start or the end of replacing a bucket with its sum over the ranks. It has a stage to itself."""

    bucket: Buffer
    starts: bool
    overlaps: bool
    """Whether any kernel runs between the start and the end."""

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return (self.bucket,)


@dataclass(frozen=True)
class Swap(Exchange):
    """The start of getting other ranks' rows of a matrix that holds the whole batch. See `strips`."""

    batch_rows: Buffer
    """Holds the number of rows in this step. The matrix's other rows become zeros."""
    rows: Cuts
    """Each rank's part of the batch. One row of the batch may be several of the matrix."""
    lines: Cuts
    """Each rank's part of the matrix's columns, if a rank gets only its own, and otherwise empty."""
    width: int
    returns: bool
    """Whether it goes the other way, and completes this rank's rows with the others' columns."""

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return self.bucket, self.batch_rows


@dataclass(frozen=True)
class Release(Exchange):
    """The start of waiting until no rank reads the common arena, which the next step overwrites."""


Stage = tuple[Launch | RowLoop | TimeLoop | Exchange, ...]
"""Work that may run in any order or at once. A stage starts when the one before it has ended."""


@dataclass(frozen=True)
class Plan:
    """A compiled computation: its kernels in stages, and the memory that they need."""

    computation: Computation
    arrays: Mapping[str, Value]
    """The caller's arrays that are used, each as a parameter that gives its shape and type."""
    setup: tuple[Stage, ...]
    """The stages that run before the first step, and again when the steady parameters have changed."""
    step: tuple[Stage, ...]
    arena_bytes: Mapping[Arena, int]
    work: int
    """The operations in a full step, as `LoopCost` counts them."""


def launches(stages: tuple[Stage, ...]) -> Iterator[Launch]:
    """Yield every launch in these stages, including those inside loops."""
    for stage in stages:
        for item in stage:
            if isinstance(item, Launch):
                yield item
            elif isinstance(item, RowLoop):
                yield from launches((item.launches,))
            elif isinstance(item, TimeLoop):
                yield from launches(item.before + item.stages)


def size_in_bytes(value: Value) -> int:
    """Return the size of a value, or of one of its rows if it has rows."""
    return value.size * np.dtype(value.dtype).itemsize
