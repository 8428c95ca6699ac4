"""The ops that slide a window over channels-last images: convolution and pooling."""

import math
from dataclasses import dataclass, replace

from adamas.arguments import are_whole_numbers
from adamas.errors import AdamasError
from adamas.graph.value import UNKNOWN, Value, as_float, describe

Pair = tuple[int, int]

MAX_REACH = 2**15
"""The largest window size, stride, dilation or padding along one axis."""


@dataclass(frozen=True)
class Window:
    """A window's geometry along (height, width). `before` and `after` are the padding."""

    size: Pair
    strides: Pair = (1, 1)
    dilation: Pair = (1, 1)
    before: Pair = (0, 0)
    after: Pair = (0, 0)
    is_same: bool = False
    """Whether "same" padding is still to be worked out, for an image of unknown size."""

    def __post_init__(self) -> None:
        for name in ("size", "strides", "dilation", "before", "after"):
            pair = getattr(self, name)
            least = 0 if name in ("before", "after") else 1
            if (
                len(pair) != 2
                or not are_whole_numbers(pair)
                or not all(least <= n <= MAX_REACH for n in pair)
            ):
                raise AdamasError(
                    f"A window's {name} must be two whole numbers from {least} to {MAX_REACH}, but is {pair}."
                )

    @property
    def taps(self) -> int:
        """The number of pixels under the window."""
        return math.prod(self.size)

    @property
    def is_padded(self) -> bool:
        return any(self.before + self.after)

    def span(self, axis: int) -> int:
        """Return how many pixels the dilated window reaches across along an axis."""
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def padded(self, image: Pair) -> Pair:
        """Return the size of an image of this size once it is padded."""
        return image[0] + self.before[0] + self.after[0], image[1] + self.before[1] + self.after[1]

    def output(self, image: Pair) -> Pair:
        """Return how many positions the window has on an image of this size."""
        height, width = ((self.padded(image)[i] - self.span(i)) // self.strides[i] + 1 for i in (0, 1))
        return height, width

    def padded_same(self, image: Pair) -> "Window":
        """Return this window with Keras's "same" padding, in which an odd pixel goes after the image."""
        if UNKNOWN in image:
            return replace(self, is_same=True)
        height, width = (
            max(0, (-(-image[i] // self.strides[i]) - 1) * self.strides[i] + self.span(i) - image[i])
            for i in (0, 1)
        )
        before = (height // 2, width // 2)
        return Window(self.size, self.strides, self.dilation, before, (height - before[0], width - before[1]))


def image_size(x: Value) -> Pair:
    """Return the height and width of a batch of images, and refuse any other shape."""
    if len(x.shape) != 4 or not x.has_rows:
        hint = " Give grey images a channel axis of 1." if len(x.shape) == 3 else ""
        raise AdamasError(
            f"Expected images of shape (rows, height, width, channels), but got {describe(x.shape)}.{hint}"
        )
    return x.shape[1], x.shape[2]


def _slide(op: str, inputs: list[Value], window: Window, channels: int) -> Value:
    image = image_size(inputs[0])
    window = window.padded_same(image) if window.is_same else window
    if window.is_same:
        height, width = ((n + stride - 1) // stride for n, stride in zip(image, window.strides, strict=True))
        return Value(op, inputs, (inputs[0].shape[0], height, width, channels), "float32", window=window)
    if min(window.output(image)) < 1:
        raise AdamasError(
            f"A window that spans {window.span(0)}x{window.span(1)} pixels does not fit an input of shape "
            f'{describe(inputs[0].shape)}. Use a smaller window, or padding="same".'
        )
    if any(max(window.before[i], window.after[i]) >= window.span(i) for i in (0, 1)):
        raise AdamasError(f"Padding must be narrower than the window, but got {window}.")
    shape = (inputs[0].shape[0], *window.output(image), channels)
    return Value(op, inputs, shape, "float32", window=window)


def conv(x: Value, kernel: Value, window: Window) -> Value:
    """Cross-correlate images with a kernel of shape (height, width, input channels, output channels).

    A kernel with a fraction of the input's channels makes that many groups, which share the outputs.
    """
    image_size(x)
    fits = len(kernel.shape) == 4 and kernel.shape[:2] == window.size and x.shape[3] is not UNKNOWN
    if not fits or x.shape[3] % kernel.shape[2] or kernel.shape[3] % (x.shape[3] // kernel.shape[2]):
        raise AdamasError(
            f"A kernel of shape {describe(kernel.shape)} does not fit a window of {window.size} "
            f"over an input of shape {describe(x.shape)}."
        )
    op = "conv" if kernel.shape[2] == x.shape[3] else "grouped_conv"
    return _slide(op, [as_float(x), as_float(kernel)], window, kernel.shape[3])


def pool(op: str, x: Value, window: Window) -> Value:
    """Apply a `max_pool` or an `average_pool`. Padding takes no part in either."""
    image_size(x)
    if window.dilation != (1, 1):
        raise AdamasError(f"A pool cannot be dilated, but has a dilation of {window.dilation}.")
    return _slide(op, [as_float(x)], window, x.shape[3])


def max_pool_choice(pooled: Value) -> Value:
    """Return which tap of each window of a `max_pool`, counted row by row, holds its first maximum."""
    dtype = "uint8" if pooled.attrs["window"].taps <= 256 else "int32"
    return Value("max_pool_choice", pooled.inputs, pooled.shape, dtype, **pooled.attrs)
