"""The rules for ops that move or look up elements, and so decide which steps are real."""

from collections.abc import Mapping

from adamas.formats.buckets.padded import (
    CannotPadError,
    Lengths,
    Padded,
    Rewriting,
    Rule,
    all_real,
    at_steps,
    from_the_end,
    plus,
    rebuilt,
    steps,
    stepwise,
    whole_quotient,
    with_rank,
)
from adamas.graph import ops, primitives, views
from adamas.graph.value import ROWS, UNKNOWN, Shape, Value, constant
from adamas.nn.padding import broadcastable


def _positions_along(_: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    return Padded(rebuilt(old, operands), {0: operands[0].lengths[old.attrs["axis"]]})


def _crop_to(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """A table may be shorter than the bucket, as long as it is not shorter than the sequence."""
    (x, ruler), axis = operands, old.attrs["axis"]
    size, available = ruler.value.shape[0], x.value.shape[axis]
    rewriting.require(ruler.lengths[0] <= x.lengths.get(axis, constant(available)))
    value = views.padded(views.sliced(x.value, axis, (0, size, 1)), axis, 0, max(size - available, 0))
    y = Padded(value, {**x.lengths, axis: ruler.lengths[0]})
    return rewriting.guarded(y) if old.has_rows else y


def _of_rulers(old: Value, rulers: list[Padded]) -> Lengths:
    axes = (axis for axis, size in enumerate(old.shape) if size is UNKNOWN)
    return {axis: ruler.lengths[0] for axis, ruler in zip(axes, rulers, strict=False)}


def _broadcast_to(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    x, *rulers = operands
    lengths = rewriting.merged([_of_rulers(old, rulers), from_the_end(x, old.ndim)])
    y = Padded(rebuilt(old, operands), lengths)
    if old.inputs[0] not in rewriting.differentiated or (not old.has_rows and len(lengths) == len(x.lengths)):
        return y
    return rewriting.guarded(y)


def _reshape(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Follow the open axes, if as many elements come before each. The last may merge with later axes."""
    x, *rulers = operands
    if x.is_lifted and not x.lengths:
        return Padded(primitives.reshape(x.value, (ROWS, *old.shape)), is_lifted=True)
    (*before, after), (*new_before, new_after) = _runs(old.inputs[0].shape), _runs(old.shape)
    if x.is_lifted or before != new_before:
        raise CannotPadError("A reshape puts padding between real steps.")
    lengths = [x.lengths[axis] for axis in sorted(x.lengths)]
    if after != new_after:
        elements = lengths[-1] * after
        lengths[-1] = whole_quotient(elements, new_after)
        rewriting.require(
            ops.equal(lengths[-1] * new_after, elements) & (elements < views.MAX_TABLE_ROWS // 4)
        )
    axes = (axis for axis, size in enumerate(old.shape) if size is UNKNOWN)
    followed = dict(zip(axes, lengths, strict=True))
    return Padded(rebuilt(old, operands), rewriting.merged([followed, _of_rulers(old, rulers)]))


def _runs(shape: Shape) -> list[int]:
    """Return the product of the fixed lengths before each open one, and after the last."""
    runs = [1]
    for size in shape:
        if size is UNKNOWN:
            runs.append(1)
        elif size != ROWS:
            runs[-1] *= size
    return runs


def _transpose(_: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    lengths = {old.attrs["axes"].index(axis): length for axis, length in operands[0].lengths.items()}
    return Padded(rebuilt(old, operands), lengths)


def _slice(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Work out Python's bounds for each row's length. A slice that counts from the end becomes a lookup."""
    (x,), axis = operands, old.attrs["axis"]
    if axis not in x.lengths:
        return stepwise(rewriting, old, operands)
    length, (start, stop, step) = x.lengths[axis], old.attrs["part"]
    low, high = (constant(0), length) if step > 0 else (constant(-1), length - 1)

    def bound(index: int | None, default: Value) -> Value:
        if index is None:
            return default
        return ops.maximum(length + index, low) if index < 0 else ops.minimum(index, high)

    first, end = bound(start, low if step > 0 else high), bound(stop, high if step > 0 else low)
    count = whole_quotient((end - first if step > 0 else first - end) + (abs(step) - 1), abs(step))
    lengths = {a: n for a, n in x.lengths.items() if a != axis}
    if old.shape[axis] is UNKNOWN:
        lengths[axis] = length if (start, stop, abs(step)) == (None, None, 1) else count
    else:
        rewriting.require(ops.equal(count, old.shape[axis]))
    value = rebuilt(old, operands)
    if step < 0 or (start or 0) < 0:
        value = at_steps(x.value, first[:, None] + step * steps(value.shape[axis]), axis)
    y = Padded(value, lengths)
    return rewriting.guarded(y) if old in rewriting.differentiated else y  # Its padding may be real in `x`.


def _pad(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    (x,), axis = operands, old.attrs["axis"]
    if axis not in x.lengths:
        return stepwise(rewriting, old, operands)
    before, after, step = (old.attrs[name] for name in ("before", "after", "step"))
    length = x.lengths[axis] if step == 1 else (x.lengths[axis] - 1) * step + 1
    value = views.padded(x.filled(0, [axis]), axis, before, after, step)
    return Padded(value, {**x.lengths, axis: plus(length, before + after)})


def _concatenate(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Along an open axis, close the gaps that the padding of all parts but the last would leave."""
    axis = old.attrs["axis"]
    lengths = rewriting.merged({a: n for a, n in x.lengths.items() if a != axis} for x in operands)
    value = rebuilt(old, operands)
    if old.shape[axis] is not UNKNOWN:
        return Padded(value, lengths)
    total, positions = constant(0), steps(value.shape[axis])
    indices = positions
    for place, x in enumerate(operands, 1):
        size = x.value.shape[axis]
        total += x.lengths.get(axis, size)
        if axis in x.lengths and place < len(operands):
            indices += ops.where(positions >= total[:, None], size - x.lengths[axis][:, None], 0)
    if indices == positions:
        return Padded(value, {**lengths, axis: total})
    return rewriting.guarded(Padded(at_steps(value, indices, axis), {**lengths, axis: total}))


def _take(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    (x, indices), axis = operands, old.attrs["axis"]
    chosen_steps, is_list = indices.value, old.inputs[1].ndim == 2 and axis > 0
    needs_rows = indices.is_lifted or (axis in x.lengths and not chosen_steps.has_rows)
    if x.is_lifted or (needs_rows and not (axis and x.value.has_rows)):
        raise CannotPadError("A value without rows has no one length.")
    if indices.is_lifted:
        chosen_steps = with_rank(chosen_steps, old.inputs[1].ndim)
    if axis in x.lengths:
        last = broadcastable((x.lengths[axis] - 1)[:, None], 1, chosen_steps.ndim)
        chosen_steps = ops.minimum(chosen_steps, last)
    shift = 0 if axis else indices.value.ndim - 1
    lengths = rewriting.merged(
        [
            {a + shift: n for a, n in x.lengths.items() if a != axis},
            {axis if is_list else a: n for a, n in indices.lengths.items()},
        ]
    )
    y = Padded(views.take(x.value, chosen_steps, axis), lengths)
    return rewriting.guarded(y) if old.has_rows or not indices.lengths else y


def _embedding(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Sparse updates change each vector that a step reads, so the padding reads what the first step does.

    The indices of training are checked before they are padded.
    """
    table, indices = operands
    if table.lengths:
        raise CannotPadError("A table has an open length.")
    if not rewriting.has_gradients:
        return Padded(rebuilt(old, operands), indices.lengths)
    read = indices.value
    first = read[tuple(slice(1 if axis in indices.lengths else None) for axis in range(read.ndim))]
    read = ops.where(all_real(read.shape, indices.lengths), read, first)
    return rewriting.guarded(Padded(views.take(table.value, read, 0), indices.lengths))


RULES: Mapping[str, Rule] = {
    "positions_along": _positions_along,
    "crop_to": _crop_to,
    "broadcast": _broadcast_to,
    "broadcast_to": _broadcast_to,
    "reshape": _reshape,
    "reshape_to": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "pad": _pad,
    "concatenate": _concatenate,
    "take": _take,
    "embedding": _embedding,
}
