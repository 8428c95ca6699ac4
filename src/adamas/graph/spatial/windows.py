"""The ops that slide a window over channels-last images or volumes: convolution and pooling.

Only the ops on images are primitives. `volumes` and `transposed` expand the others into them.
"""

import math
from dataclasses import dataclass, replace

from adamas.arguments import are_whole_numbers
from adamas.errors import AdamasError
from adamas.graph.value import UNKNOWN, Shape, Value, as_float, describe

MAX_REACH = 2**15
"""The largest window size, stride, dilation or padding along one axis."""


@dataclass(frozen=True)
class Window:
    """A window's geometry along (height, width), or (depth, height, width).

    `before` and `after` are the padding. By default there is none, and strides and dilation are 1.
    """

    size: Shape
    strides: Shape = ()
    dilation: Shape = ()
    before: Shape = ()
    after: Shape = ()
    is_same: bool = False
    """Whether "same" padding is still to be worked out, for an image of unknown size."""

    def __post_init__(self) -> None:
        rank = 3 if self.rank == 3 else 2
        for name in ("size", "strides", "dilation", "before", "after"):
            least = 0 if name in ("before", "after") else 1
            if name != "size" and not getattr(self, name):
                object.__setattr__(self, name, (least,) * rank)
            lengths = getattr(self, name)
            if (
                len(lengths) != rank
                or not are_whole_numbers(lengths)
                or not all(least <= n <= MAX_REACH for n in lengths)
            ):
                raise AdamasError(
                    f"A window's {name} must be {'three' if rank == 3 else 'two'} whole numbers from {least} "
                    f"to {MAX_REACH}, but is {lengths}."
                )

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def taps(self) -> int:
        """The number of pixels under the window."""
        return math.prod(self.size)

    @property
    def is_padded(self) -> bool:
        return any(self.before + self.after)

    @property
    def is_padded_narrowly(self) -> bool:
        """Whether the padding is narrower than the window, as the ops require."""
        return all(max(self.before[i], self.after[i]) < self.span(i) for i in range(self.rank))

    def span(self, axis: int) -> int:
        """Return how many pixels the dilated window reaches across along an axis."""
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def padded(self, image: Shape) -> Shape:
        """Return the size of an image of this size once it is padded."""
        return tuple(map(sum, zip(image, self.before, self.after, strict=True)))

    def output(self, image: Shape) -> Shape:
        """Return how many positions the window has on an image of this size."""
        return tuple((n - self.span(i)) // self.strides[i] + 1 for i, n in enumerate(self.padded(image)))

    def padded_same(self, image: Shape) -> "Window":
        """Return this window with Keras's "same" padding, in which an odd pixel goes after the image."""
        if UNKNOWN in image:
            return replace(self, is_same=True)
        totals = [max(0, self.span(i) - 1 - (n - 1) % self.strides[i]) for i, n in enumerate(image)]
        before, after = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
        return Window(self.size, self.strides, self.dilation, before, after)


def image_size(x: Value, rank: int = 2) -> Shape:
    """Return the height and width of a batch of images, or with `rank` 3 the size of volumes.

    Any other shape is refused.
    """
    if len(x.shape) != rank + 2 or not x.has_rows:
        kind, axes = ("volumes", "depth, height, width") if rank == 3 else ("images", "height, width")
        hint = f" Give grey {kind} a channel axis of 1." if len(x.shape) == rank + 1 else ""
        raise AdamasError(
            f"Expected {kind} of shape (rows, {axes}, channels), but got {describe(x.shape)}.{hint}"
        )
    return tuple(x.shape[1:-1])


def _slide(op: str, inputs: list[Value], window: Window, channels: int) -> Value:
    image = image_size(inputs[0], window.rank)
    window = window.padded_same(image) if window.is_same else window
    if window.is_same:
        output = ((n + stride - 1) // stride for n, stride in zip(image, window.strides, strict=True))
        return Value(op, inputs, (inputs[0].shape[0], *output, channels), "float32", window=window)
    if min(window.output(image)) < 1:
        spans = "x".join(str(window.span(i)) for i in range(window.rank))
        raise AdamasError(
            f"A window that spans {spans} pixels does not fit an input of shape "
            f'{describe(inputs[0].shape)}. Use a smaller window, or padding="same".'
        )
    _check_padding(window)
    shape = (inputs[0].shape[0], *window.output(image), channels)
    return Value(op, inputs, shape, "float32", window=window)


def _check_padding(window: Window) -> None:
    if not window.is_padded_narrowly:
        raise AdamasError(f"Padding must be narrower than the window, but got {window}.")


def _misfit(x: Value, kernel: Value, window: Window) -> AdamasError:
    return AdamasError(
        f"A kernel of shape {describe(kernel.shape)} does not fit a window of {window.size} "
        f"over an input of shape {describe(x.shape)}."
    )


def conv(x: Value, kernel: Value, window: Window) -> Value:
    """Cross-correlate images or volumes with a kernel of shape (*window, input channels, output channels).

    A kernel with a fraction of the input's channels makes that many groups, which share the outputs.
    """
    image_size(x, window.rank)
    channels = x.shape[-1]
    fits = kernel.shape[:-2] == window.size and channels is not UNKNOWN
    if not fits or channels % kernel.shape[-2] or kernel.shape[-1] % (channels // kernel.shape[-2]):
        raise _misfit(x, kernel, window)
    op = "conv" if kernel.shape[-2] == channels else "grouped_conv"
    return _slide(op, [as_float(x), as_float(kernel)], window, kernel.shape[-1])


def conv_transpose(x: Value, kernel: Value, window: Window, extra: Shape, groups: int = 1) -> Value:
    """Return the transpose of `conv` with this kernel and window, which is the gradient of its input.

    So the kernel is (*window, output channels / groups, input channels), and the window's padding is cropped
    from the result. `extra` has the pixels to add at the end of each axis, which are fewer than its stride.
    """
    image = image_size(x, window.rank)
    fits = kernel.shape[:-2] == window.size and kernel.shape[-1] == x.shape[-1] and not window.is_same
    if not fits or groups < 1 or x.shape[-1] % groups:
        raise _misfit(x, kernel, window)
    if len(extra) != window.rank or not all(0 <= n < window.strides[i] for i, n in enumerate(extra)):
        raise AdamasError(f"The output padding {extra} must be less than the strides {window.strides}.")
    _check_padding(window)
    output = [
        (n - 1) * window.strides[i] + window.span(i) + extra[i] - window.before[i] - window.after[i]
        for i, n in enumerate(image)
    ]
    if min(output) < 1:
        raise AdamasError(f"Its padding leaves nothing of an input of shape {describe(x.shape)}.")
    shape = (x.shape[0], *output, kernel.shape[-2] * groups)
    inputs = as_float(x), as_float(kernel)
    return Value("conv_transpose", inputs, shape, "float32", window=window, extra=tuple(extra), groups=groups)


def pool(op: str, x: Value, window: Window) -> Value:
    """Apply a `max_pool` or an `average_pool`. Padding takes no part in either."""
    image_size(x, window.rank)
    if max(window.dilation) > 1:
        raise AdamasError(f"A pool cannot be dilated, but has a dilation of {window.dilation}.")
    return _slide(op, [as_float(x)], window, x.shape[-1])


def max_pool_choice(pooled: Value) -> Value:
    """Return which tap of each window of a `max_pool`, counted row by row, holds its first maximum."""
    dtype = "uint8" if pooled.attrs["window"].taps <= 256 else "int32"
    return Value("max_pool_choice", pooled.inputs, pooled.shape, dtype, **pooled.attrs)
