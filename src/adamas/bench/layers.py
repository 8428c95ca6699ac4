"""The layers of the workloads, independent of any framework, and the shapes of their outputs and weights."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

Shape = tuple[int, ...]

POOL_SIZE = 2
NORM_EPSILON = 1e-3
NORM_MOMENTUM = 0.7
"""A low momentum lets running statistics soon forget their initial values, which only Adamas corrects for."""


@dataclass(frozen=True)
class Conv:
    """A convolution with a bias and ReLU."""

    filters: int
    padding: Literal["valid", "same"] = "valid"
    size: int = 3
    stride: int = 1


@dataclass(frozen=True)
class NormalizedConv:
    """A convolution with "same" padding and no bias, followed by batch normalization."""

    filters: int
    size: int = 3
    stride: int = 1
    relu: bool = True


@dataclass(frozen=True)
class Residual:
    """`relu(second(first(x)) + x)`. With a stride, a 1x1 shortcut brings `x` to the new shape."""

    filters: int
    stride: int = 1

    @property
    def parts(self) -> tuple[NormalizedConv, NormalizedConv, NormalizedConv | None]:
        first = NormalizedConv(self.filters, stride=self.stride)
        shortcut = NormalizedConv(self.filters, 1, self.stride, relu=False) if self.stride > 1 else None
        return first, NormalizedConv(self.filters, relu=False), shortcut


@dataclass(frozen=True)
class MaxPool:
    """Max pooling over squares of `POOL_SIZE`."""


@dataclass(frozen=True)
class GlobalAverage:
    pass


@dataclass(frozen=True)
class Dropout:
    rate: float


@dataclass(frozen=True)
class Flatten:
    pass


@dataclass(frozen=True)
class Dense:
    units: int
    activation: Literal["relu", "softmax", "sigmoid"] = "relu"


@dataclass(frozen=True)
class Embedding:
    tokens: int
    width: int


@dataclass(frozen=True)
class LSTM:
    """An LSTM that returns its last output, or the last outputs of its two directions concatenated."""

    units: int
    directions: Literal[1, 2] = 1


Layer = (
    Conv | NormalizedConv | Residual | MaxPool | GlobalAverage | Dropout | Flatten | Dense | Embedding | LSTM
)


@dataclass(frozen=True)
class WeightSpec:
    kind: Literal["kernel", "table", "bias", "gate_bias"]
    shape: Shape
    """The shape in Keras's layout."""
    uses: int = 0
    """How many times the forward pass of one row multiplies by the whole weight."""


def shape_after(layer: Layer, shape: Shape) -> Shape:
    """Return the shape of one row of the layer's output, given that of its input."""
    match layer:
        case Conv(filters, "valid", size, stride):
            return (*((side - size) // stride + 1 for side in shape[:2]), filters)
        case Conv() | NormalizedConv() | Residual():
            return (*(-(-side // layer.stride) for side in shape[:2]), layer.filters)
        case MaxPool():
            return shape[0] // POOL_SIZE, shape[1] // POOL_SIZE, shape[2]
        case GlobalAverage():
            return shape[2:]
        case Dropout():
            return shape
        case Flatten():
            return (math.prod(shape),)
        case Dense(units):
            return (units,)
        case Embedding(_, width):
            return (*shape, width)
        case LSTM(units, directions):
            return (units * directions,)


def weights_of(layer: Layer, shape: Shape) -> Iterator[WeightSpec]:
    """Yield the weights in Keras's order, but not batch normalization's, which start alike everywhere."""
    after = shape_after(layer, shape)
    match layer:
        case Conv() | NormalizedConv():
            yield WeightSpec("kernel", (layer.size, layer.size, shape[2], layer.filters), after[0] * after[1])
            if isinstance(layer, Conv):
                yield WeightSpec("bias", (layer.filters,))
        case Residual():
            for part, input_shape in zip(layer.parts, (shape, after, shape), strict=True):
                if part:
                    yield from weights_of(part, input_shape)
        case Dense(units):
            yield WeightSpec("kernel", (shape[0], units), 1)
            yield WeightSpec("bias", (units,))
        case Embedding(tokens, width):
            yield WeightSpec("table", (tokens, width))
        case LSTM(units, directions):
            for _ in range(directions):
                yield WeightSpec("kernel", (shape[1], 4 * units), shape[0])
                yield WeightSpec("kernel", (units, 4 * units), shape[0])
                yield WeightSpec("gate_bias", (4 * units,))
