"""What a pipeline does before and after its network, in no format's terms, for the exporters to write.

The operations are the pipeline's own elementwise ones, and those here, which stand for its other steps. All
arithmetic is float64, in which NaN is a missing value, and features are narrowed to float32 at the very end.
A row is *refused* where the pipeline would raise an error, which includes any feature that is not finite in
float32. Every output of a refused row is NaN.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from adamas.data.pipeline.operations import Fill, Logarithm, Mark, Operation, Scale, SoftClip

REFUSED = -1
"""The code of a category whose row is refused."""


@dataclass(frozen=True)
class RawColumn:
    """A column of the raw table. Booleans are the numbers 0 and 1."""

    name: str
    shape: tuple[int, ...] = ()
    is_text: bool = False
    is_pixels: bool = False
    """Whether it stands for an image's values, decoded and resized as LoadImages would have."""
    is_boolean: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Brightness:
    """Compute `255 * x` from 0 to 1. Beyond those ends, a distance d counts as `log(1 + d)`."""

    def slope(self, x: Any) -> Any:
        return 255 / np.maximum(np.maximum(x, 1 - x), 1)


@dataclass(frozen=True)
class CheckInteger:
    """Refuse the row unless x is NaN, or a whole number from `least` to `most`."""

    least: float
    most: float


@dataclass(frozen=True)
class NumberLookup:
    """Replace a number with its category's code, which is at least 0. NaN gives 0."""

    keys: tuple[float, ...]
    """The known numbers, in ascending order."""
    codes: tuple[int, ...]
    otherwise: int
    """The code of any other number, which may be REFUSED."""


@dataclass(frozen=True)
class TextLookup:
    """Replace a text with a code that is at least 0, or REFUSED. It is the first operation on any text."""

    exact: tuple[tuple[str, int], ...]
    """Texts in ascending order, with their codes. The empty text stands for missing text."""
    folded: tuple[tuple[str, int], ...]
    """The same for any other text, once its characters have been replaced."""
    characters: tuple[tuple[str, str], ...]
    """Each character that is replaced, with what takes its place: a lower case letter, say, or nothing."""
    otherwise: int


@dataclass(frozen=True)
class OneHot:
    """Expand a code to `count` numbers, `x == 1` to `x == count`. Later operations act on each of them."""

    count: int


ExportedOperation = Operation | Brightness | CheckInteger | NumberLookup | TextLookup | OneHot
"""The markers of a `Mark` and the value of a `Fill` are floats here, since lookups absorb those of text."""


@dataclass(frozen=True)
class Feature:
    """Consecutive elements of a network's input: each element of a raw column, after these operations."""

    source: RawColumn
    operations: tuple[ExportedOperation, ...] = ()

    @property
    def width(self) -> int:
        return self.source.size * math.prod(op.count for op in self.operations if isinstance(op, OneHot))

    @property
    def is_smooth(self) -> bool:
        """Whether it has a derivative by its column: it is a quantity, and no operation jumps."""
        is_quantity = not (self.source.is_text or self.source.is_boolean)
        smooth = Mark | Fill | Scale | SoftClip | Logarithm | Brightness
        return is_quantity and all(isinstance(operation, smooth) for operation in self.operations)


@dataclass(frozen=True)
class Target:
    """Consecutive elements of the network's one output."""

    width: int
    scalings: tuple[Scale | Logarithm, ...]
    """The operations to undo in turn, in float64."""


@dataclass(frozen=True)
class ExportedPipeline:
    sources: tuple[RawColumn, ...]
    """The columns that the file takes, in the order of the training table."""
    inputs: Mapping[str, tuple[Feature, ...]]
    """For each of the network's inputs, in their order, the features that make up its flattened row."""
    shapes: Mapping[str, tuple[int, ...]]
    """The shape of each input's row, with no unknown length."""
    targets: tuple[Target, ...]
    """The parts of the output's flattened row, or none if there is nothing to undo."""

    @property
    def numbers(self) -> list[RawColumn]:
        return [source for source in self.sources if not source.is_text]

    @property
    def texts(self) -> list[RawColumn]:
        return [source for source in self.sources if source.is_text]
