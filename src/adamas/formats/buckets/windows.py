"""The rule that pads convolutions and pools."""

import math
from dataclasses import replace

from adamas.formats.buckets.padded import (
    CannotPadError,
    Padded,
    Rewriting,
    all_real,
    along,
    at_steps,
    chosen,
    plus,
    steps,
    whole_quotient,
)
from adamas.graph import ops, windows
from adamas.graph.value import Value, as_float
from adamas.graph.windows import Window


def slide(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Fill the padding with what the window's own padding holds. An average counts only the real steps."""
    x, *kernels = operands
    if (
        x.value.ndim != 4
        or len(x.lengths) != 1
        or x.lengths.keys() - {1, 2}
        or any(k.lengths for k in kernels)
    ):
        raise CannotPadError("Only a window along one open axis is padded.")
    ((axis, length),) = x.lengths.items()
    given: Window = old.attrs["window"]
    window = given.padded_same(windows.image_size(x.value)) if given.is_same else given
    stride, span = window.strides[axis - 1], window.span(axis - 1)
    own_padding = window.before[axis - 1] + window.after[axis - 1]
    value, is_real = x.value, all_real(x.value.shape, x.lengths)
    if given.is_same and stride > 1:
        # The padding before the first step depends on the length, so each row is shifted by its own.
        count = whole_quotient(length + (stride - 1), stride)
        before = whole_quotient(ops.relu((count - 1) * stride + span - length), 2)
        indices = steps((value.shape[axis] - 1) // stride * stride + span) - before[:, None]
        value = at_steps(value, indices, axis)
        is_real = along((indices >= 0) & (indices < length[:, None]), axis, 4)
        window = _without_padding(window, axis - 1)
    else:
        count = length
        if (stride, own_padding) != (1, span - 1):
            count = whole_quotient(plus(length, own_padding - span), stride) + 1

    if kernels:
        y = windows.conv(chosen(is_real, value, 0), kernels[0].value, window)
    else:
        y = windows.pool(old.op, chosen(is_real, value, -math.inf if old.op == "max_pool" else 0), window)
    if old.op == "average_pool" and (given.is_same or own_padding):
        share = windows.pool(old.op, as_float(is_real), _along_one_axis(window, axis - 1))
        y = y / ops.where(share > 0, share, 1)
    return rewriting.guarded(Padded(y, {axis: count}))


def _without_padding(window: Window, side: int) -> Window:
    before, after = ((pair[0] * side, pair[1] * (1 - side)) for pair in (window.before, window.after))
    return replace(window, before=before, after=after)


def _along_one_axis(window: Window, side: int) -> Window:
    """Return the window with a size of 1, and no stride or padding, along its other axis."""

    def only(pair: windows.Pair, other: int) -> windows.Pair:
        return (other, pair[1]) if side else (pair[0], other)

    return Window(
        only(window.size, 1), only(window.strides, 1), (1, 1), only(window.before, 0), only(window.after, 0)
    )
