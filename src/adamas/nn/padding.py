"""Operations on padded sequences, written in ordinary ops. `masks` decides where they are needed.

A mask has shape (rows, time), and is false at padding. A sequence runs from its first real step to its last,
whichever side the padding is on. Masked steps between those two are gaps, which keep their positions.
"""

import math
from enum import Enum, auto
from typing import NoReturn

from adamas.errors import AdamasError
from adamas.graph import indexing, ops, primitives, views
from adamas.graph.dtypes import INTEGERS, limits, nearest
from adamas.graph.recurrence.cells import Recurrence, recurrent
from adamas.graph.value import ROWS, UNKNOWN, Value, as_float, as_number, constant
from adamas.graph.walk import topological
from adamas.nn.node_cache import NodeCache

NO_SCORE = -1e30
"""A logit whose probability is 0. Unlike minus infinity, it leaves a row of only padding finite."""

_PAST_ANY_STEP = 2.0**24


class MaskOrder(Enum):
    """How the steps of a mask are arranged, compared with the input that it came from."""

    ORIGINAL = auto()
    REVERSED = auto()
    CONCATENATED = auto()
    """The mask was concatenated along time, so one part's padding lies between real steps."""


_OPPOSITE = {MaskOrder.ORIGINAL: MaskOrder.REVERSED, MaskOrder.REVERSED: MaskOrder.ORIGINAL}
_known_orders = NodeCache[MaskOrder]()


def order_of(mask: Value) -> MaskOrder:
    """Work out a mask's order from the ops that computed it."""
    orders: dict[Value, MaskOrder] = {}

    def is_known(value: Value) -> bool:
        starts_afresh = "mask_axes" in value.attrs or value.op in ("take", "sum", "max", "simple_rnn")
        order = MaskOrder.ORIGINAL if starts_afresh else _known_orders.get(value)
        if order is not None:
            orders[value] = order
        return order is not None

    for value in topological([mask], is_known):
        if value in orders:
            continue
        input_orders = (orders[source] for source in value.inputs)
        order = next((other for other in input_orders if other is not MaskOrder.ORIGINAL), MaskOrder.ORIGINAL)
        if value.op == "slice" and value.dtype == "bool" and value.attrs["part"][2] < 0:
            order = _OPPOSITE.get(order, order)
        elif value.op == "concatenate" and all(part.op == "cast" for part in value.inputs):
            order = MaskOrder.CONCATENATED
        orders[value] = order
        _known_orders.put(value, order)
    return orders[mask]


def refuse_concatenated(what: str) -> NoReturn:
    """Raise the error for an operation, named by `what`, that padding between real steps would affect."""
    raise AdamasError(
        f"These sequences were concatenated along time, so padding lies between their real steps, and {what} "
        "would depend on its length. Do this to each sequence before concatenating them."
    )


def check_not_concatenated(mask: Value, what: str) -> None:
    if order_of(mask) is MaskOrder.CONCATENATED:
        refuse_concatenated(what)


def broadcastable(mask: Value, axis: int, rank: int) -> Value:
    """Reshape a mask so that it broadcasts against a value of this rank whose time axis is `axis`."""
    return primitives.reshape(mask, (ROWS, *(mask.shape[1] if a == axis else 1 for a in range(1, rank))))


def fill_padding(x: Value, mask: Value, axis: int = 1, number: float = 0) -> Value:
    """Return `x` with `number` in place of its padding along `axis`."""
    y = ops.where(broadcastable(mask, axis, x.ndim), x, nearest(number, x.dtype))
    return y > 0 if x.dtype == "bool" else y


def with_marked_padding(x: Value, mask: Value, axis: int) -> Value:
    """Like `fill_padding`, in an op that remembers the mask. An output's own mask is only along axis 1."""
    y = ops.where(broadcastable(mask, axis, x.ndim), x, 0)
    return Value(y.op, y.inputs, y.shape, y.dtype, pads=axis)


def masks_of_output(y: Value, mask: Value | None) -> dict[int, Value]:
    """Return the masks of an output by axis: its own, and those of `with_marked_padding`."""
    masks = {} if mask is None else {1: mask}
    while "pads" in y.attrs:
        axis, (is_real, y, _) = y.attrs["pads"], y.inputs
        masks[axis] = primitives.reshape(is_real, (ROWS, y.shape[axis]))
    return dict(sorted(masks.items()))


def all_real(x: Value, axis: int = 1) -> Value:
    """Return ones of shape (rows, length of `axis`). They are computed from `x`, to follow any length."""
    first = x[tuple(slice(None) if a in (0, axis) else 0 for a in range(x.ndim))]
    return ops.where(first > 0, 1, 1)


def running_count(steps: Value, *, backwards: bool = False) -> Value:
    """Return the cumulative sum along time. It is a recurrence, since no other op runs along any length."""
    one = ops.reshape(constant(1), (1, 1))
    recurrence = Recurrence("simple_rnn", "linear", backwards=backwards)
    return recurrent(recurrence, "sequence", [as_float(steps)[..., None], one, one], {})[..., 0]


def step_indices(mask: Value) -> Value:
    """Return 0, 1, 2 and so on along the mask's time axis."""
    if mask.shape[1] is UNKNOWN:
        return running_count(all_real(mask)) - 1
    return as_float(primitives.positions(mask.shape[1]))


def first_real(mask: Value) -> Value:
    """Return the index of each row's first real step, with shape (rows, 1)."""
    return ops.min(ops.where(mask, step_indices(mask), _PAST_ANY_STEP), 1, keepdims=True)


def last_real(mask: Value) -> Value:
    """Return the index of each row's last real step, or -1 if it has none, with shape (rows, 1)."""
    return ops.max(ops.where(mask, step_indices(mask), -1), 1, keepdims=True)


def step_positions(mask: Value) -> Value:
    """Count from each row's first real step. After a concatenation, only the real steps count."""
    if order_of(mask) is MaskOrder.CONCATENATED:
        return as_float(views.cumsum(mask, 1)) - 1
    return step_indices(mask) - first_real(mask)


def widen_mask(mask: Value, before: int, after: int) -> Value:
    """Return the mask of a sequence that gains `before` real steps at its start and `after` at its end."""
    check_not_concatenated(mask, "the place of further steps")
    wide = views.padded(mask, 1, before, after) > 0
    index, first, last = step_indices(wide), first_real(wide), last_real(wide)
    is_new = ((index >= first - before) & (index < first)) | ((index > last) & (index <= last + after))
    return wide | (is_new & (last >= 0))


def take_steps(x: Value, mask: Value, indices: Value, axis: int) -> tuple[Value, Value]:
    """Return each row's steps at its own `indices`, and their mask.

    An index outside the sequence is padding.
    """
    is_inside = (indices >= 0) & (indices <= last_real(mask))
    y = views.take(as_number(x), indices, axis)
    return y > 0 if x.dtype == "bool" else y, (views.take(as_float(mask), indices, 1) > 0) & is_inside


def real_steps_first(mask: Value) -> Value:
    """Return the positions of each row's real steps, in their order, followed by those of its padding."""
    return indexing.argsort(~mask)


def positions_of_steps(mask: Value, numbers: Value, axis: int) -> Value:
    """Turn indices along `axis` that count only the real steps into ones that count the padding too."""
    return views.take(broadcastable(real_steps_first(mask), axis, numbers.ndim), numbers, axis)


def sort_steps(x: Value, mask: Value, descending: bool, count: int | None) -> tuple[Value, Value]:
    """Return `indexing.argsort` of the real steps along the last axis, and the result's mask."""
    axis, order = x.ndim - 1, real_steps_first(mask)
    is_real = views.take(mask, order, 1)
    packed = views.take(x, broadcastable(order, axis, x.ndim), axis)
    # The sort is stable, so the padding stays behind any real step that ties with it.
    lowest, highest = limits(x.dtype) if x.dtype in INTEGERS else (-math.inf, math.nan)
    keys = fill_padding(as_number(packed), is_real, axis, lowest if descending else highest)
    result = indexing.argsort(keys, descending, count)
    if count is not None:
        return result, views.sliced(is_real, 1, (0, count, 1))
    return views.take(result, broadcastable(views.cumsum(mask, 1) - 1, axis, x.ndim), axis), mask


def align_to_stride(x: Value, mask: Value, stride: int, first: Value, axis: int = 1) -> tuple[Value, Value]:
    """Shift each row and its mask to the left, until its step `first` is at a multiple of `stride`.

    Rows move by one power of two at a time, since the gradient of a single lookup would take time in
    proportion to the square of the length.
    """
    remainder = first - stride * ops.floor((first + 0.5) * (1 / stride))

    def shifted(value: Value, time_axis: int, is_moving: Value, distance: int) -> Value:
        ahead = views.sliced(views.padded(value, time_axis, 0, distance), time_axis, (distance, None, 1))
        return ops.where(broadcastable(is_moving, 1, value.ndim), ahead, value)

    for bit in reversed(range((min(stride, mask.shape[1]) - 1).bit_length())):
        is_moving = remainder >= 2**bit
        x = shifted(x, axis, is_moving, 2**bit)
        mask = shifted(as_float(mask), 1, is_moving, 2**bit) > 0
        remainder = ops.where(is_moving, remainder - 2**bit, remainder)
    return x, mask


def slice_steps(x: Value, mask: Value, axis: int, part: views.SliceBounds) -> tuple[Value, Value | None]:
    """Slice along time, counting from each row's first and last real steps.

    Returns the slice and its mask, which is None if the slice is a single step.
    """
    start, stop, step = part
    if step < 0:
        x, mask = views.flip(x, axis), views.flip(mask, 1)
        step = -step
        start, stop = (None if end is None else -1 - end for end in (start, stop))
    start = start or 0
    if (start, stop, step) == (0, None, 1):
        return x, mask
    can_recur = UNKNOWN not in x.shape[2:] and x.dtype not in INTEGERS
    if (start, stop) == (-1, None) and axis == 1 and x.ndim <= 3 and can_recur:
        return _last_step(x, mask), None
    if (start, stop) not in ((0, 1), (-1, None)):
        check_not_concatenated(mask, "a slice")
    if start < 0 and stop is not None and stop >= 0:
        raise AdamasError(
            f"The slice {start}:{stop} of a masked sequence counts from its end and then from its start. "
            "Use two slices."
        )
    first, last = first_real(mask), last_real(mask)
    if start >= 0 and (stop is None or stop < 0):  # The number of steps differs between rows.
        mask = mask & (step_indices(mask) >= first + start) & (step_indices(mask) <= last + (stop or 0))
        x, mask = align_to_stride(x, mask, step, first, axis)
        return views.sliced(x, axis, (start, stop, step)), views.sliced(mask, 1, (start, stop, step))
    count = views.sliced(mask, 1, (start, stop, step)).shape[1]
    begin = first + start if start >= 0 else last + (1 + max(start, -int(mask.shape[1])))
    y, is_real = take_steps(x, mask, begin + step * as_float(primitives.positions(count)), axis)
    return (fill_padding(y, is_real, axis), None) if count == 1 else (y, is_real)


def _last_step(x: Value, mask: Value) -> Value:
    """Return the last real step, by a recurrence that copies its input.

    Being a recurrence lets `model.step` carry the result over masked steps.
    """
    width = x.shape[2] if x.ndim == 3 else 1
    columns = as_float(primitives.positions(width))
    identity = as_float(ops.equal(columns[:, None], columns))
    steps = primitives.reshape(as_float(fill_padding(x, mask)), (ROWS, x.shape[1], width))
    last = recurrent(
        Recurrence("simple_rnn", "linear"), "state", [steps, identity, identity * 0], {"mask": mask}
    )
    last = primitives.reshape(last, (ROWS, 1, *x.shape[2:]))
    return last > 0 if x.dtype == "bool" else last


def is_last_step(value: Value) -> bool:
    """Return whether `_last_step` made this value. No other recurrence has a comparison for its kernel."""
    return value.op == "simple_rnn" and value.inputs[1].op == "cast" and value.attrs["result"] == "state"
