"""The builders of GPU kernels, each of which runs on a one-dimensional grid of groups of threads."""

import math
from collections.abc import Iterator

from adamas.compiler.plan import Kernel
from adamas.graph.value import Value
from adamas.kernels.frame import BaseFrame, Pixel
from adamas.kernels.fused import Fused
from adamas.kernels.gpu.limits import Limits
from adamas.kernels.index import Index, ceil_div
from adamas.kernels.language import Builder, Expr

VECTOR = 4
_USUAL_THREADS = 256
_MAX_GROUPS = 2**31 - 1


class Grid(Builder):
    """A GPU kernel with the scalars (rows, group, thread, time), and one group until `groups` is called."""

    def __init__(self, limits: Limits, max_rows: int, min_rows: int = 1) -> None:
        super().__init__()
        self.rows = self.scalar(min_rows, max_rows)
        self._group = self.scalar(0, _MAX_GROUPS)
        self._thread = self.scalar(0, _MAX_GROUPS)
        self.time = self.scalar(0, _MAX_GROUPS)
        self.limits = limits
        self.group_count = 1
        self.thread_count = min(_USUAL_THREADS, limits.threads)

    def groups(self, *counts: int) -> list[Index]:
        """Give the grid this shape, and return this group's coordinates in it."""
        self.group_count = math.prod(counts)
        return self._group.known(0, self.group_count - 1).digits(counts)

    def threads(self, count: int) -> Index:
        """Give each group `count` threads, and return this thread's number."""
        self.thread_count = count
        return self._thread.known(0, count - 1)

    def each(self, count: Index) -> Iterator[Index]:
        """Launch one thread for each number below `count`, and yield this thread's number."""
        (group,) = self.groups(ceil_div(count.high, self.thread_count))
        number = group * self.thread_count + self.threads(self.thread_count)
        with self.inside((number, count)):
            yield number.known(0, count.high - 1)


class GpuFrame(Grid, BaseFrame):
    """The builder of a plan's GPU kernels."""

    def __init__(self, kernel: Kernel, limits: Limits) -> None:
        super().__init__(limits, kernel.rows, kernel.min_rows)
        self.kernel = kernel
        self.fused = Fused(self, kernel, Index(0), self.time)

    def elements(self, value: Value, run: int, cost: int = 1) -> Iterator[tuple[Index, int]]:
        lanes = lanes_for(run)
        for number in self.each(self.count(value, value.size // lanes)):
            yield number * lanes, lanes

    def pixels(self) -> Iterator[Pixel]:
        for at, lanes in self.elements(self.anchor, self.anchor.shape[3]):
            image, row, column, channel = at.digits((self.rows.high, *self.anchor.shape[1:]))
            yield image, row, column, channel, lanes


def lanes_for(run: int) -> int:
    """Return the lanes of each thread, which uses vectors where a `run` of elements is made of whole ones."""
    return 1 if run % VECTOR else VECTOR


def lane_of(vector: Expr, lane: int) -> Expr:
    return vector if vector.lanes == 1 else vector.builder.shuffle(vector, vector, [lane])
