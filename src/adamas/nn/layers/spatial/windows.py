"""The sliding windows that convolutions and pools share. A sequence is an image that is one pixel high."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from adamas.arguments import one_of, per_axis
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.spatial.resize import resize
from adamas.graph.spatial.sampling import Sampling
from adamas.graph.spatial.windows import Window, image_size
from adamas.graph.value import UNKNOWN, Shape, Value, as_float, describe
from adamas.nn.padding import align_to_stride, check_not_concatenated, first_real
from adamas.nn.scope import Scope

WindowOp = Callable[[Value, Value | None], Value]
"""An op on sequences laid out as images of height 1. It also gets any mask, shaped to broadcast."""


def window_lengths(name: str, lengths: int | Sequence[int], rank: int) -> Shape:
    """Check a layer's size, stride or dilation, and return it for a window, which has at least two axes."""
    checked = per_axis(name, lengths, rank)
    return (1, *checked) if rank == 1 else checked


def conv_window(rank: int, *arguments: int | Sequence[int]) -> Window:
    """Check a convolution's `kernel_size`, `strides` and `dilation_rate`, and return its unpadded window."""
    names = ("kernel_size", "strides", "dilation_rate")
    size, strides, dilation = (window_lengths(n, a, rank) for n, a in zip(names, arguments, strict=True))
    return Window(size, strides, dilation)


def padding_mode(padding: str, *, allow_causal: bool = False) -> str:
    """Check a layer's `padding` argument, and return it in lower case."""
    modes = ("valid", "same", "causal") if allow_causal else ("valid", "same")
    return one_of("padding", padding, {mode: mode for mode in modes})


def padded_window(window: Window, padding: str, images: Value) -> Window:
    """Return `window` with the amounts of padding that this mode gives on these images."""
    size = image_size(images, window.rank)
    if padding == "causal":
        return replace(window, before=(0, window.span(1) - 1))
    return window.padded_same(size) if padding == "same" else window


def check_sequence(x: Value) -> None:
    """Raise unless `x` has shape (rows, time, features)."""
    if x.ndim != 3:
        hint = " Give a series of plain numbers a last axis of 1." if x.ndim == 2 else ""
        raise AdamasError(
            f"Expected sequences of shape (rows, time, features), but got {describe(x.shape)}.{hint}"
        )


def check_rank(x: Value, rank: int) -> None:
    """Raise unless `x` holds sequences, images or volumes, for a layer of rank 1, 2 or 3."""
    if rank == 1:
        check_sequence(x)
    else:
        image_size(x, rank)


def repeated(x: Value, counts: Shape) -> Value:
    """Repeat each entry along the axes after the rows, as many times as `counts` says for that axis."""
    return resize(as_float(x), range(1, 1 + len(counts)), Sampling("nearest"), scales=counts)


def slide_in_time(x: Value, window: Window, padding: str, scope: Scope, op: WindowOp) -> Value:
    """Apply a window op along time, and set `scope.mask` to the result's mask.

    A step of the result is real if the same sequence without padding would give that step too.
    """
    check_sequence(x)
    span, stride, mask = window.span(1), window.strides[1], scope.mask
    if padding == "valid" and span > x.shape[1] and x.shape[1] is not UNKNOWN:
        raise AdamasError(
            f'A window that spans {span} steps does not fit. Use a smaller one, or padding="same".'
        )
    if mask is not None:
        if padding == "same" and stride > 1:
            raise AdamasError(
                'With strides, "same" padding depends on the length, so a masked sequence would give '
                'different results for different padding. Use padding="valid" or "causal".'
            )
        if max(span, stride) > 1:
            check_not_concatenated(mask, "a window over time")
        if stride > 1:  # Strides count from the first real step.
            x, mask = align_to_stride(x, mask, stride, first_real(mask))
        if padding == "valid":  # Both ends of the window must be real.
            scope.mask = mask[:, : 1 - span or None : stride] & mask[:, span - 1 :: stride]
        else:
            scope.mask = mask[:, ::stride]
    y = op(x[:, None], None if mask is None else mask[:, None, :, None])
    return ops.reshape(y, (-1, *y.shape[2:]))
