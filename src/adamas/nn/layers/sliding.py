"""What convolutions, pools and padding share. A sequence is treated as an image that is one pixel high."""

from collections.abc import Callable, Sequence

from adamas.arguments import one_of, pair, whole
from adamas.errors import AdamasError
from adamas.graph import ops
from adamas.graph.value import UNKNOWN, Value, describe
from adamas.graph.windows import Pair, Window, image_size
from adamas.nn.layer import Scope
from adamas.nn.padding import aligned, check_unjoined, first_real

OneOrTwo = int | Sequence[int]
Slide = Callable[[Value, Value | None], Value]
"""Applies a window to sequences laid out as images of height 1, given any mask, shaped to broadcast."""


def lengths(name: str, given: OneOrTwo, rank: int) -> Pair:
    if rank == 2:
        return pair(name, given)
    return 1, whole(name, given[0] if isinstance(given, Sequence) and len(given) == 1 else given)


def padding_of(given: str, *, causal: bool = False) -> str:
    return one_of("padding", given, {name: name for name in ("valid", "same", "causal")[: 2 + causal]})


def padded(window: Window, padding: str, images: Value) -> Window:
    image = image_size(images)
    if padding == "causal":
        return Window(window.size, window.strides, window.dilation, before=(0, window.span(1) - 1))
    return window.padded_same(image) if padding == "same" else window


def check_sequence(x: Value) -> None:
    if len(x.shape) != 3:
        hint = " Give a series of plain numbers a last axis of 1." if len(x.shape) == 2 else ""
        raise AdamasError(
            f"Expected sequences of shape (rows, time, features), but got {describe(x.shape)}.{hint}"
        )


def along_time(x: Value, window: Window, padding: str, scope: Scope, slide: Slide) -> Value:
    """`slide` over sequences. A step of the result is real if a sequence without padding would have it."""
    check_sequence(x)
    span, stride, mask = window.span(1), window.strides[1], scope.mask
    if padding == "valid" and span > x.shape[1] and x.shape[1] is not UNKNOWN:
        raise AdamasError(
            f'A window that spans {span} steps does not fit. Use a smaller one, or padding="same".'
        )
    if mask is not None and padding == "same" and stride > 1:
        raise AdamasError(
            'With strides, "same" padding depends on the length, so a masked sequence would give different '
            'results for different padding. Use padding="valid" or "causal".'
        )
    if mask is not None and max(span, stride) > 1:
        check_unjoined(mask, "a window over time")
    if mask is not None and stride > 1:  # Strides count from the first real step.
        x, mask = aligned(x, mask, stride, first_real(mask))
    if mask is not None and padding == "valid":
        scope.mask = mask[:, : 1 - span or None : stride] & mask[:, span - 1 :: stride]
    elif mask is not None:
        scope.mask = mask[:, ::stride]
    y = slide(x[:, None], None if mask is None else mask[:, None, :, None])
    return ops.reshape(y, (-1, *y.shape[2:]))
