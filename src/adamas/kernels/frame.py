"""The base class of the builders in which a plan's kernels are generated, on any device."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from adamas.compiler.plan import Kernel
from adamas.graph.value import Shape, Value
from adamas.kernels.fused import Fused
from adamas.kernels.index import Index
from adamas.kernels.language import Builder, View

Pixel = tuple[Index, Index, Index, Index, int]
"""An image, a row, a column and a channel, and the lanes from that channel on."""


class BaseFrame(Builder, ABC):
    """A builder that knows its kernel, and how to share the kernel's elements among the device's workers."""

    kernel: Kernel
    rows: Index
    fused: Fused

    @property
    def anchor(self) -> Value:
        assert self.kernel.anchor is not None
        return self.kernel.anchor

    def input(self, number: int, shape: Shape | None = None) -> View:
        """Return one of the anchor's inputs as an array, in its own shape unless another is given."""
        return self._view(self.anchor.inputs[number], shape)

    def output(self, shape: Shape | None = None) -> View:
        """Return the result of an anchor that takes no epilogue, as an array."""
        ((slot, _),) = self.kernel.stores
        return self._view(slot, shape)

    def _view(self, value: Value, shape: Shape | None) -> View:
        return View.dense(self.fused.buffer(value), shape or value.shape)

    def count(self, value: Value, per_row: int) -> Index:
        """Return `per_row`, multiplied by the rows of this launch if `value` has rows."""
        return self.rows * per_row if value.has_rows else Index(per_row)

    @abstractmethod
    def elements(self, value: Value, run: int, cost: int = 1) -> Iterator[tuple[Index, int]]:
        """Yield the start and lanes of this worker's vectors of `value`. None crosses a multiple of `run`.

        `cost` is the work for each element.
        """

    @abstractmethod
    def pixels(self) -> Iterator[Pixel]:
        """Yield this worker's vectors of an anchor that is a batch of images."""


def flat(shape: Shape, image: Index, row: Index, column: Index, channel: Index) -> Index:
    """Return the row-major position of an element in a batch of images."""
    return ((image * shape[1] + row) * shape[2] + column) * shape[3] + channel
