"""The rules that pad convolutions and pools."""

import math
from dataclasses import replace

from adamas.formats.buckets.padded import (
    CannotPadError,
    Padded,
    Rewriting,
    all_real,
    at_steps,
    chosen,
    plus,
    steps,
    whole_quotient,
)
from adamas.formats.lengths import rebuild_node
from adamas.graph import ops, primitives
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import Value, as_float
from adamas.nn.padding import broadcastable


def slide(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Fill the padding with what the window's own padding holds. An average counts only the real steps."""
    x, *kernels = operands
    axis, length = _open_axis(x, kernels)
    given: Window = old.attrs["window"]
    window = given.padded_same(x.value.shape[1:-1]) if given.is_same else given
    stride, span = window.strides[axis - 1], window.span(axis - 1)
    own_padding = window.before[axis - 1] + window.after[axis - 1]
    value, is_real = x.value, all_real(x.value.shape, x.lengths)
    if given.is_same and stride > 1:
        # The padding before the first step depends on the length, so each row is shifted by its own.
        count = whole_quotient(length + (stride - 1), stride)
        before = whole_quotient(ops.relu((count - 1) * stride + span - length), 2)
        indices = steps((value.shape[axis] - 1) // stride * stride + span) - before[:, None]
        value = at_steps(value, indices, axis)
        is_real = broadcastable((indices >= 0) & (indices < length[:, None]), axis, value.ndim)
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
        share = windows.pool(old.op, primitives.broadcast(as_float(is_real), (*value.shape[:-1], 1)), window)
        y = y / ops.where(share > 0, share, 1)
    return rewriting.guarded(Padded(y, {axis: count}))


def spread(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Pad a transposed convolution, in which a step of zeros adds nothing."""
    (x, kernel), window = operands, old.attrs["window"]
    axis, length = _open_axis(x, [kernel])
    y = rebuild_node(old, [x.filled(), kernel.value])
    stride = window.strides[axis - 1]
    count = plus(length * stride, y.shape[axis] - x.value.shape[axis] * stride)
    return rewriting.guarded(Padded(y, {axis: count}))


def _open_axis(x: Padded, kernels: list[Padded]) -> tuple[int, Value]:
    """Return the one axis of `x` that is open, and its real length."""
    if len(x.lengths) != 1 or x.value.ndim - 1 in x.lengths or any(kernel.lengths for kernel in kernels):
        raise CannotPadError("Only a window along one open axis is padded.")
    return next(iter(x.lengths.items()))


def _without_padding(window: Window, side: int) -> Window:
    before, after = ((*sizes[:side], 0, *sizes[side + 1 :]) for sizes in (window.before, window.after))
    return replace(window, before=before, after=after)
