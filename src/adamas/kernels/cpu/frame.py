"""The builder of a plan's CPU kernels, with its arguments, scratch memory, tasks and vector loops."""

import math
from collections.abc import Iterator

import numpy as np

from adamas.compiler.fusion import unshaped
from adamas.compiler.plan import Kernel
from adamas.compiler.target import Placement
from adamas.graph.value import Value
from adamas.kernels.cpu.chip import Chip, ChipBuilder, part
from adamas.kernels.frame import BaseFrame, Pixel
from adamas.kernels.fused import Fused
from adamas.kernels.index import Index, ceil_div
from adamas.kernels.language import Place, View

TASK_ELEMENTS = 16384
"""How many elements of a cheap kernel are worth a task of their own."""
_MAX_ROW = 2**31


class CpuFrame(BaseFrame, ChipBuilder):
    """A kernel's arguments are (rows, first row, task, time), a buffer for each slot, then its scratch."""

    def __init__(self, kernel: Kernel, chip: Chip) -> None:
        super().__init__()
        self.kernel = kernel
        self.chip = chip
        self.rows = self.scalar(kernel.min_rows, kernel.rows)
        first_row = self.scalar(0, _MAX_ROW)
        self._task = self.scalar(0, _MAX_ROW)
        self.fused = Fused(self, kernel, first_row, time=self.scalar(0, _MAX_ROW))
        self.task_count = 1
        self.scratch_bytes: list[int] = []

    def scratch(self, *shape: int, skew: int = 0, dtype: str = "float32") -> View:
        """Return this worker's own uninitialized memory. `skew` lengthens the first axis's stride."""
        view = View.dense(self.buffer(dtype), shape)
        self.scratch_bytes.append(np.dtype(dtype).itemsize * shape[0] * (view.strides[0] + skew))
        return View(view.buffer, (view.strides[0] + skew, *view.strides[1:]))

    def prefetch_epilogue(self, at: Index) -> None:
        """Prefetch these elements of each array that the epilogue reads or writes, even past its end."""
        operands = set(map(unshaped, self.anchor.inputs))
        for slot, buffer in self.fused.buffers.items():
            if slot.size == self.anchor.size and slot not in operands:
                self.do("prefetch", Place(buffer, at))

    def tasks(self, *counts: int) -> list[Index]:
        """Split the kernel into a grid of tasks that workers share, and return this task's coordinates."""
        self.task_count = math.prod(counts)
        return self._task.known(0, self.task_count - 1).digits(counts)

    def vectors(self, total: int, width: int = 0) -> Iterator[tuple[Index, int]]:
        """Yield the start and lanes of each vector in `total` elements. The last may be short."""
        for _, at, lanes in self.vectors_from(Index(0), total, total, width):
            yield at, lanes

    def vectors_from(
        self, start: Index, most: int, total: int, width: int = 0
    ) -> Iterator[tuple[Index, Index, int]]:
        """Yield (offset from `start`, position, lanes) for each vector in the `most` elements from `start`.

        `start` and `most` must be whole vectors, unless they take in all of `total`.
        """
        width = width or self.chip.lanes
        whole = total - total % width
        for vector in self.range(part(whole // width, start // width, ceil_div(most, width))):
            yield vector * width, (start + vector * width).known(0, whole - width), width
        if whole < total:
            with self.inside((whole - start, most)):
                yield whole - start, Index(whole), total - whole

    def elements(self, value: Value, run: int, cost: int = 1) -> Iterator[tuple[Index, int]]:
        runs = self.count(value, value.size // run)
        if self.kernel.placement is not Placement.BATCH:
            for outer in self.range(runs):
                for at, lanes in self.vectors(run):
                    yield outer * run + at, lanes
            return
        budget = max(TASK_ELEMENTS // cost // self.chip.lanes, 1) * self.chip.lanes
        runs_per_task = max(budget // run, 1)
        group, piece = self.tasks(ceil_div(runs.high, runs_per_task), ceil_div(run, budget))
        for outer in self.range(part(runs, group * runs_per_task, runs_per_task)):
            for _, at, lanes in self.vectors_from(piece * budget, min(budget, run), run):
                yield (group * runs_per_task + outer) * run + at, lanes

    def pixels(self) -> Iterator[Pixel]:
        _, height, width, channels = self.anchor.shape
        for image, row, column in self.grid(self.rows, height, width):
            for at, lanes in self.vectors(channels):
                yield image, row, column, at, lanes
