"""Helpers for padded sequences, written in ordinary ops. A mask is (rows, time), and false at the padding.

A sequence runs from its first real step to its last, wherever the padding is. Masked steps between those two
are gaps, which keep their places.
"""

from enum import Enum, auto
from typing import NoReturn

from adamas.errors import AdamasError
from adamas.graph import ops, primitives, views
from adamas.graph.recurrent import Recurrence, recurrent
from adamas.graph.value import ROWS, UNKNOWN, Value, as_float, constant
from adamas.graph.walk import topological

NO_SCORE = -1e30
"""A logit whose probability is 0. Unlike minus infinity, it leaves a row of only padding finite."""

_NEVER = 2.0**24


class Layout(Enum):
    """Where a mask's padding is, compared with the input's."""

    ORIGINAL = auto()
    REVERSED = auto()
    JOINED = auto()
    """Concatenated along time, so that one part's padding lies between real steps."""


def layout_of(mask: Value) -> Layout:
    def is_origin(value: Value) -> bool:
        return "mask_axes" in value.attrs or value.op in ("take", "sum", "max")

    flipped = {Layout.ORIGINAL: Layout.REVERSED, Layout.REVERSED: Layout.ORIGINAL}
    layouts: dict[Value, Layout] = {}
    for value in topological([mask], is_origin):
        given = [] if is_origin(value) else [layouts[source] for source in value.inputs]
        layout = next((own for own in given if own is not Layout.ORIGINAL), Layout.ORIGINAL)
        if value.op == "slice" and value.dtype == "bool" and value.attrs["part"][2] < 0:
            layout = flipped.get(layout, layout)
        elif value.op == "concatenate" and all(part.op == "cast" for part in value.inputs):
            layout = Layout.JOINED
        layouts[value] = layout
    return layouts[mask]


def refuse_joined(what: str) -> NoReturn:
    raise AdamasError(
        f"These sequences were concatenated along time, so padding lies between their real steps, and {what} "
        "would depend on its length. Do this to each sequence before concatenating them."
    )


def check_unjoined(mask: Value, what: str) -> None:
    if layout_of(mask) is Layout.JOINED:
        refuse_joined(what)


def spread(mask: Value, axis: int, rank: int) -> Value:
    """The mask, shaped to broadcast along this axis of a value."""
    return primitives.reshape(mask, (ROWS, *(mask.shape[1] if a == axis else 1 for a in range(1, rank))))


def filled(x: Value, mask: Value, axis: int = 1, number: float = 0) -> Value:
    """`x` with a number in place of its padding."""
    y = ops.where(spread(mask, axis, x.ndim), x, number)
    return y > 0 if x.dtype == "bool" else y


def all_real(x: Value, axis: int = 1) -> Value:
    """Ones, in the shape of a mask for this axis."""
    first = x[tuple(slice(None) if a in (0, axis) else 0 for a in range(x.ndim))]
    return ops.where(first > 0, 1, 1)


def running_count(steps: Value, *, backwards: bool = False) -> Value:
    """The cumulative sum along time. It is a recurrence, since no other op runs along any length."""
    one = ops.reshape(constant(1), (1, 1))
    how = Recurrence("simple_rnn", "linear", backwards=backwards)
    return recurrent(how, "sequence", [as_float(steps)[..., None], one, one], {})[..., 0]


def places(mask: Value) -> Value:
    """0, 1, 2 and so on, along time."""
    if mask.shape[1] is UNKNOWN:
        return running_count(all_real(mask)) - 1
    return as_float(primitives.positions(mask.shape[1]))


def first_real(mask: Value) -> Value:
    """The place of each row's first real step, as (rows, 1)."""
    return ops.min(ops.where(mask, places(mask), _NEVER), 1, keepdims=True)


def last_real(mask: Value) -> Value:
    return ops.max(ops.where(mask, places(mask), -1), 1, keepdims=True)


def widened(mask: Value, before: int, after: int) -> Value:
    """The mask of a sequence with more real steps just before its first and just after its last."""
    check_unjoined(mask, "the place of further steps")
    wide = views.padded(mask, 1, before, after) > 0
    place, first, last = places(wide), first_real(wide), last_real(wide)
    is_new = ((place >= first - before) & (place < first)) | ((place > last) & (place <= last + after))
    return wide | (is_new & (last >= 0))


def taken(x: Value, mask: Value, wanted: Value, axis: int) -> tuple[Value, Value]:
    """Each row's steps at its `wanted` places, and their mask. A place outside the sequence is padding."""
    is_inside = (wanted >= 0) & (wanted <= last_real(mask))
    y = views.take(x, wanted, axis)
    return y > 0 if x.dtype == "bool" else y, (views.take(mask, wanted, 1) > 0) & is_inside


def aligned(x: Value, mask: Value, stride: int, first: Value, axis: int = 1) -> tuple[Value, Value]:
    """Each row moved to the left, until its `first` place is a multiple of the stride.

    It moves by a power of two at a time. The gradient of one lookup would take the square of the length.
    """
    length = mask.shape[1]
    rest = first - stride * ops.floor((first + 0.5) * (1 / stride))

    def moved(value: Value, own_axis: int, is_due: Value, distance: int) -> Value:
        ahead = views.sliced(views.padded(value, own_axis, 0, distance), own_axis, (distance, None, 1))
        return ops.where(spread(is_due, 1, value.ndim), ahead, value)

    for bit in reversed(range((min(stride, length) - 1).bit_length())):
        is_due = rest >= 2**bit
        x, mask = moved(x, axis, is_due, 2**bit), moved(as_float(mask), 1, is_due, 2**bit) > 0
        rest = ops.where(is_due, rest - 2**bit, rest)
    return x, mask


def sliced(x: Value, mask: Value, axis: int, part: views.Part) -> tuple[Value, Value | None]:
    """A slice that counts from each row's first and last real steps, and its mask. One step has none."""
    start, stop, step = part
    if step < 0:
        x, mask, step = views.flip(x, axis), views.flip(mask, 1), -step
        start, stop = (None if end is None else -1 - end for end in (start, stop))
    start = start or 0
    if (start, stop, step) == (0, None, 1):
        return x, mask
    if (start, stop) == (-1, None) and axis == 1 and x.ndim <= 3 and UNKNOWN not in x.shape[2:]:
        return _last_step(x, mask), None
    if (start, stop) not in ((0, 1), (-1, None)):
        check_unjoined(mask, "a slice")
    if start < 0 and stop is not None and stop >= 0:
        raise AdamasError(
            f"The slice {start}:{stop} of a masked sequence counts from its end and then from its start. "
            "Use two slices."
        )
    first, last = first_real(mask), last_real(mask)
    if start >= 0 and (stop is None or stop < 0):
        mask = mask & (places(mask) >= first + start) & (places(mask) <= last + (stop or 0))
        x, mask = aligned(x, mask, step, first, axis)
        return views.sliced(x, axis, (start, stop, step)), views.sliced(mask, 1, (start, stop, step))
    count = views.sliced(mask, 1, (start, stop, step)).shape[1]
    begin = first + start if start >= 0 else last + (1 + max(start, -int(mask.shape[1])))
    y, is_real = taken(x, mask, begin + step * as_float(primitives.positions(count)), axis)
    return (filled(y, is_real, axis), None) if count == 1 else (y, is_real)


def _last_step(x: Value, mask: Value) -> Value:
    """A recurrence that copies its input, so that `model.step` can carry the result over masked steps."""
    width = x.shape[2] if x.ndim == 3 else 1
    columns = as_float(primitives.positions(width))
    identity = as_float(ops.equal(columns[:, None], columns))
    steps = primitives.reshape(as_float(filled(x, mask)), (ROWS, x.shape[1], width))
    last = recurrent(
        Recurrence("simple_rnn", "linear"), "state", [steps, identity, identity * 0], {"mask": mask}
    )
    last = primitives.reshape(last, (ROWS, 1, *x.shape[2:]))
    return last > 0 if x.dtype == "bool" else last


def is_last_step(value: Value) -> bool:
    """Whether `_last_step` made it. No other recurrence has a comparison for its kernel."""
    return value.op == "simple_rnn" and value.inputs[1].op == "cast" and value.attrs["result"] == "state"
