"""What a pipeline does before and after its network, in no format's terms, for the exporters to write.

All arithmetic is float64, in which NaN is a missing value. Features are narrowed to float32 at the very end.
A row is *refused* where an operation says so, as the pipeline would raise an error there, and where a feature
is not finite in float32. Every output of a refused row is NaN.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from adamas.extras import require
from adamas.formats.native.model_file import Contents
from adamas.nn.network import Network

REFUSED = -1
"""The code of a category whose row is refused."""


@dataclass(frozen=True)
class Source:
    """A column of the raw table. Booleans are the numbers 0 and 1."""

    name: str
    shape: tuple[int, ...] = ()
    is_text: bool = False
    is_pixels: bool = False
    """Whether it stands for an image's values, decoded and resized as LoadImages would have."""


@dataclass(frozen=True)
class Mark:
    """NaN where x is one of these."""

    markers: tuple[float, ...]


@dataclass(frozen=True)
class Fill:
    """This where x is NaN."""

    value: float


@dataclass(frozen=True)
class IsMissing:
    """1 where x is NaN, and else 0."""


@dataclass(frozen=True)
class Scale:
    """`(x - centre) * (1 / spread)`. It is undone by `y * spread + centre`."""

    centre: float
    spread: float


@dataclass(frozen=True)
class SoftClip:
    """`z / sqrt(z * z * curvature + 1)`, where z is x after `scale`, held between `least` and `most`.

    NaN and infinities pass through.
    """

    scale: Scale
    least: float
    most: float
    curvature: float


@dataclass(frozen=True)
class Brightness:
    """`255 * x` from 0 to 1. Beyond those ends, the distance d from the nearer counts as `log(1 + d)`."""


@dataclass(frozen=True)
class Logarithm:
    """`log(x + offset)`, refused where `x + offset <= 0`. It is undone by `exp(y) - offset`."""

    offset: float


@dataclass(frozen=True)
class Whole:
    """x itself, refused unless it is NaN, or a whole number from `least` to `most`."""

    least: float
    most: float


@dataclass(frozen=True)
class Lookup:
    """A whole number of at least 0 for each category of a column of numbers."""

    keys: tuple[float, ...]
    """Rising."""
    codes: tuple[int, ...]
    otherwise: int | None
    """For any other value, or None to refuse it. A number that is NaN gives 0."""


@dataclass(frozen=True)
class TextLookup:
    """A whole number of at least 0, or REFUSED, for each text. It is the first operation on any text."""

    exact: tuple[tuple[str, int], ...]
    """Texts in rising order, with their codes. The empty text stands for missing text."""
    folded: tuple[tuple[str, int], ...]
    """The same for any other text, once its characters are replaced."""
    characters: tuple[tuple[str, str], ...]
    """Each character that is replaced, with what takes its place: a lower case letter, say, or nothing."""
    otherwise: int


@dataclass(frozen=True)
class OneHot:
    """From one code to `count` numbers, `x == 1` to `x == count`. Later operations act on each."""

    count: int


Operation = (
    Mark | Fill | IsMissing | Scale | SoftClip | Brightness | Logarithm | Whole | Lookup | TextLookup | OneHot
)


@dataclass(frozen=True)
class Feature:
    """Neighbouring numbers of a network's input: each element of a source, after these operations in turn."""

    source: Source
    operations: tuple[Operation, ...] = ()

    @property
    def width(self) -> int:
        counts = (each.count for each in self.operations if isinstance(each, OneHot))
        return math.prod((*self.source.shape, *counts))


@dataclass(frozen=True)
class Target:
    """Neighbouring numbers of the network's one output."""

    width: int
    undone: tuple[Scale | Logarithm, ...]
    """Each of these is undone in turn, in float64."""


@dataclass(frozen=True)
class ExportedPipeline:
    sources: tuple[Source, ...]
    """In the order of the training table."""
    inputs: Mapping[str, tuple[Feature, ...]]
    """By the name of each of the network's inputs, in their order: its flattened row, side by side."""
    shapes: Mapping[str, tuple[int, ...]]
    """Those of the inputs' rows, with no unknown length."""
    targets: tuple[Target, ...]
    """They cover the output's flattened row. There are none if nothing is to be undone."""

    @property
    def numbers(self) -> list[Source]:
        return [source for source in self.sources if not source.is_text]

    @property
    def texts(self) -> list[Source]:
        return [source for source in self.sources if source.is_text]


def preprocessing_of(
    contents: Contents, *, can_fold: bool = False, step: Network | None = None
) -> ExportedPipeline:
    """Describe a model's pipeline for export. One error names every step that cannot be exported.

    `can_fold` tells whether the format can replace the characters of a text. Given `step`, the network for
    one time step, the result is for one time step too. LoadImages gets a DataWarning.
    """
    require("polars", "Exporting a pipeline")
    from adamas.formats.pipeline.features import described

    assert contents.preprocessing.pipeline
    return described(contents.preprocessing.pipeline, contents.network, can_fold, step)
