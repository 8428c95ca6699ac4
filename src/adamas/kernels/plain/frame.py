"""The target and the builder of plain kernels, which have one thread, one row and no vectors."""

from collections.abc import Iterator

from adamas.compiler.plan import Kernel
from adamas.compiler.target import Target
from adamas.graph.value import Value
from adamas.kernels.frame import BaseFrame, Pixel
from adamas.kernels.fused import Fused
from adamas.kernels.index import Index

_LAST_TIME = 2**30


class PlainTarget(Target):
    """Every op has a kernel of its own, which reads weights as they are laid out in the model."""

    def lower(self, value: Value, batch: int) -> Value:
        return value


class PlainFrame(BaseFrame):
    """The builder of a plain kernel, whose only scalar is the time."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel, self.rows = kernel, Index(1)
        self.fused = Fused(self, kernel, Index(0), self.scalar(0, _LAST_TIME))

    def elements(self, value: Value, run: int, cost: int = 1) -> Iterator[tuple[Index, int]]:
        """Loop over each axis separately, so that views and broadcasts need no division."""
        lengths = [run] if run == value.size else value.shape[value.has_rows :]
        for places in self.grid(*lengths):
            at = Index(0)
            for place, length in zip(places, lengths, strict=True):
                at = at * length + place
            yield at, 1

    def pixels(self) -> Iterator[Pixel]:
        for row, column, channel in self.grid(*self.anchor.shape[1:]):
            yield Index(0), row, column, channel, 1
