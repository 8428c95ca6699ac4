"""How each op is computed on padded operands, so that a row's real steps get the result of its exact length.

A rule gets the op of the network with open lengths, and its operands already padded. See `padded` for what it
may assume. A network that has an op with no rule in `RULES` is compiled for each length.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from adamas.formats.buckets.padded import (
    CannotPadError,
    Lengths,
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
from adamas.formats.buckets.windows import slide, spread
from adamas.formats.lengths import rebuild_node
from adamas.graph import draws, dtypes, ops, primitives, views
from adamas.graph.attention import nodes
from adamas.graph.recurrent import GATES, recurrent
from adamas.graph.value import ELEMENTWISE, ROWS, UNKNOWN, Shape, Value, broadcast_shape, constant

Rule = Callable[[Rewriting, Value, list[Padded]], Padded]

_LINEAR = frozenset(
    {
        "add",
        "subtract",
        "where",
        "cast",
        "take",
        "crop_to",
        "transpose",
        "reshape",
        "reshape_to",
        "broadcast",
        "broadcast_to",
    }
)
_TAKE_LIFTED = ELEMENTWISE | {"reshape", "take"}


def padded_op(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Return the op `old` on these operands, or raise an `AdamasError` if no rule covers it."""
    is_lifted = any(x.is_lifted for x in operands)
    if not is_lifted and not any(x.lengths for x in operands):
        if UNKNOWN in old.shape:
            raise CannotPadError(f"The length of a {old.op} is not that of an input.")
        return Padded(old.with_inputs(x.value for x in operands))
    # A value without rows cannot be guarded, so its gradient must not depend on its padding.
    is_unguarded = UNKNOWN in old.shape and not old.has_rows and old in rewriting.from_weights
    if (
        old.op not in RULES
        or (is_lifted and old.op not in _TAKE_LIFTED)
        or (is_unguarded and old.op not in _LINEAR)
    ):
        raise CannotPadError(f"There is no rule for this {old.op}.")
    result = RULES[old.op](rewriting, old, operands)
    shape = result.value.shape[result.is_lifted :]
    open_axes = {axis for axis, length in enumerate(old.shape) if length is UNKNOWN}
    fits = len(shape) == old.ndim and all(a in (b, UNKNOWN) for a, b in zip(old.shape, shape, strict=True))
    if not fits or result.lengths.keys() != open_axes:
        raise CannotPadError(f"The rule for {old.op} does not cover this one.")
    for axis, length in result.lengths.items():
        rewriting.require((length >= 1) & (length <= shape[axis]))
    return result


def _rebuilt(old: Value, operands: list[Padded]) -> Value:
    return rebuild_node(old, [x.value for x in operands])


def _from_the_end(x: Padded, rank: int) -> Lengths:
    """Return the lengths of an operand by the axes of the result that it broadcasts to."""
    return {axis + rank - (x.value.ndim - x.is_lifted): length for axis, length in x.lengths.items()}


def _elementwise(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    lengths = rewriting.merged(_from_the_end(x, old.ndim) for x in operands)
    is_lifted = not old.has_rows and any(x.is_lifted for x in operands)
    values = [_with_rank(x.value, old.ndim + is_lifted) if x.is_lifted else x.value for x in operands]
    shape = broadcast_shape(values)
    for place, (source, x) in enumerate(zip(old.inputs, operands, strict=True)):
        # The gradient of an operand that is repeated over the steps, or the rows, is a sum over them.
        is_repeated = len(x.lengths) < len(lengths) or not source.has_rows
        has_gradient = source in rewriting.from_weights and source.dtype == "float32"
        if lengths and is_repeated and has_gradient and old.has_rows:
            values[place] = chosen(all_real(shape, lengths), values[place], 1)
    return Padded(Value(old.op, values, shape, old.dtype, **old.attrs), lengths, is_lifted)


def _with_rank(lifted: Value, rank: int) -> Value:
    """Give a lifted value this rank, by adding or removing axes of length 1 after its rows."""
    rest = (1,) * rank + lifted.shape[1:]
    if math.prod(rest[: len(rest) - rank + 1]) != 1:
        raise CannotPadError("A length cannot stand for the rows.")
    return primitives.reshape(lifted, (ROWS, *rest[len(rest) - rank + 1 :]))


def _stepwise(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Pad an op that treats each step alone, and leaves the open axes where they are."""
    return Padded(_rebuilt(old, operands), rewriting.merged(x.lengths for x in operands))


def _resize(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """An open axis may only have its steps repeated, since any other resize depends on where it ends."""
    x, sampling = operands[0], old.attrs["sampling"]
    repeats = (sampling.method, sampling.rounding) == ("nearest", "exact") and not old.attrs["sizes"]
    scales, lengths = dict(zip(old.attrs["resized"], old.attrs["scales"], strict=False)), dict(x.lengths)
    for axis in lengths.keys() & old.attrs["resized"]:
        if not repeats or scales[axis] % 1:
            raise CannotPadError("A resize along an open axis depends on its length.")
        lengths[axis] *= scales[axis]
    return rewriting.guarded(Padded(rebuild_node(old, [each.filled() for each in operands]), lengths))


def _draw(_: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    lengths = {axis: operands[0].lengths[axis] for axis, size in enumerate(old.shape) if size is UNKNOWN}
    return Padded(_rebuilt(old, operands), lengths)


def _length(_: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    (x,) = operands
    if old.attrs["axis"] in x.lengths:
        return Padded(x.lengths[old.attrs["axis"]], is_lifted=True)
    return Padded(_rebuilt(old, operands))


def _positions_along(_: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    return Padded(_rebuilt(old, operands), {0: operands[0].lengths[old.attrs["axis"]]})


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
    lengths = rewriting.merged([_of_rulers(old, rulers), _from_the_end(x, old.ndim)])
    y = Padded(_rebuilt(old, operands), lengths)
    if old.inputs[0] not in rewriting.from_weights or (not old.has_rows and len(lengths) == len(x.lengths)):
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
    return Padded(_rebuilt(old, operands), rewriting.merged([followed, _of_rulers(old, rulers)]))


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
    return Padded(_rebuilt(old, operands), lengths)


def _slice(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Work out Python's bounds for each row's length. A slice that counts from the end becomes a lookup."""
    (x,), axis = operands, old.attrs["axis"]
    if axis not in x.lengths:
        return _stepwise(rewriting, old, operands)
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
    value = _rebuilt(old, operands)
    if step < 0 or (start or 0) < 0:
        value = at_steps(x.value, first[:, None] + step * steps(value.shape[axis]), axis)
    y = Padded(value, lengths)
    return rewriting.guarded(y) if old in rewriting.from_weights else y  # Its padding may be real in `x`.


def _pad(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    (x,), axis = operands, old.attrs["axis"]
    if axis not in x.lengths:
        return _stepwise(rewriting, old, operands)
    before, after, step = (old.attrs[name] for name in ("before", "after", "step"))
    length = x.lengths[axis] if step == 1 else (x.lengths[axis] - 1) * step + 1
    value = views.padded(x.filled(0, [axis]), axis, before, after, step)
    return Padded(value, {**x.lengths, axis: plus(length, before + after)})


def _concatenate(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Along an open axis, close the gaps that the padding of all parts but the last would leave."""
    axis = old.attrs["axis"]
    lengths = rewriting.merged({a: n for a, n in x.lengths.items() if a != axis} for x in operands)
    value = _rebuilt(old, operands)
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
        chosen_steps = _with_rank(chosen_steps, old.inputs[1].ndim)
    if axis in x.lengths:
        last = along((x.lengths[axis] - 1)[:, None], 1, chosen_steps.ndim)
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
    if not rewriting.trains:
        return Padded(_rebuilt(old, operands), indices.lengths)
    read = indices.value
    first = read[tuple(slice(1 if axis in indices.lengths else None) for axis in range(read.ndim))]
    read = ops.where(all_real(read.shape, indices.lengths), read, first)
    return rewriting.guarded(Padded(views.take(table.value, read, 0), indices.lengths))


def _extremes(dtype: str) -> tuple[float, float]:
    """Return the first and the last number of a type, in the order of a sort."""
    return (
        dtypes.limits(dtype)
        if dtype in dtypes.INTEGERS
        else (0, 1)
        if dtype == "bool"
        else (-math.inf, math.nan)
    )


def _reduction(_: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    (x,), axes = operands, range(old.attrs["start"], old.attrs["stop"])
    lengths = {axis: length for axis, length in x.lengths.items() if axis not in axes}
    if lengths and x.value.has_rows and 0 in axes:
        raise CannotPadError("Rows of different lengths are reduced step by step.")
    return Padded(
        rebuild_node(old, [x.filled(0 if old.op == "sum" else _extremes(x.value.dtype)[0], axes)]), lengths
    )


def _softmax(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    (x,) = operands
    if old.ndim - 1 not in x.lengths:
        return _stepwise(rewriting, old, operands)
    return rewriting.guarded(Padded(rebuild_node(old, [x.filled(-math.inf, [old.ndim - 1])]), x.lengths))


def _cumsum(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    y = _stepwise(rewriting, old, operands)
    return rewriting.guarded(y) if old.has_rows and old.attrs["axis"] in y.lengths else y


def _cumprod(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    (x,) = operands
    return rewriting.guarded(Padded(rebuild_node(old, [x.filled(1)]), x.lengths))


def _argsort(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """The sort is stable, so the padding ends up behind every real step."""
    (x,), last = operands, old.ndim - 1
    if last not in x.lengths:
        return _stepwise(rewriting, old, operands)
    least, largest = _extremes(x.value.dtype)
    lengths = dict(x.lengths)
    if old.shape[last] is not UNKNOWN:
        rewriting.require(lengths.pop(last) >= old.shape[last])
    return Padded(
        rebuild_node(old, [x.filled(least if old.attrs["descending"] else largest, [last])]), lengths
    )


def _scatter(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Pad a scatter within each step."""
    lengths = rewriting.merged(x.lengths for x in operands)
    if old.attrs["axis"] in lengths:
        raise CannotPadError("The padding would be scattered among the real steps.")
    return rewriting.guarded(Padded(rebuild_node(old, [x.filled() for x in operands]), lengths))


def _matmul(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Mark the product, so that a device may skip the rows of zeros that stand for the padding."""
    x, matrix = operands
    if matrix.lengths:
        raise CannotPadError("A matrix without rows has no one length.")
    y = rebuild_node(old, [x.filled(), matrix.value])
    return rewriting.guarded(
        Padded(Value(y.op, y.inputs, y.shape, y.dtype, **y.attrs, padded=True), x.lengths)
    )


def _batched_matmul(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    left, right = (dict(_from_the_end(x, old.ndim)) for x in operands)
    if old.ndim - 1 in left:
        rewriting.same(left.pop(old.ndim - 1), right.pop(old.ndim - 2))
    lengths = rewriting.merged([left, right])
    return rewriting.guarded(Padded(rebuild_node(old, [x.filled() for x in operands]), lengths))


def _recurrent(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    x, kernel, recurrent_kernel, *rest = operands
    given = dict(zip(old.attrs["given"], rest, strict=True))
    is_real = x.is_real(1)
    if mask := given.pop("mask", None):
        rewriting.same(x.lengths[1], mask.lengths[1])
        is_real &= mask.value
    inputs = [x.filled(), kernel.value, recurrent_kernel.value]
    values = {name: each.value for name, each in given.items()} | {"mask": is_real}
    y = recurrent(old.attrs["how"], old.attrs["result"], inputs, values)
    return rewriting.guarded(Padded(y, x.lengths if y.ndim == 3 else {}))


def _batch_norm(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    x, weights, masks = operands[0], operands[1:6], operands[6:]
    if x.lengths.keys() != {1}:
        raise CannotPadError("Batch normalization takes a mask along axis 1 only.")
    is_real = x.is_real(1)
    for mask in masks:
        rewriting.same(x.lengths[1], mask.lengths[1])
        is_real &= mask.value
    y = rebuild_node(old, [rewriting.guarded(x).value, *(weight.value for weight in weights), is_real])
    return rewriting.guarded(Padded(y, x.lengths))


def _attention(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """Hide the padding of the queries and the keys by masks, which the kernels skip."""
    a = nodes.Attention.of(old, operands)
    queries, keys = ({axis: x.lengths[1]} if x.lengths else {} for axis, x in ((2, a.query), (3, a.key)))
    rewriting.merged([a.key.lengths, a.value.lengths])
    terms = [x.lengths for x in (a.bias, *a.masks) if x is not None]
    if not old.has_rows or rewriting.merged([queries, keys, *terms]).keys() != {*queries, *keys}:
        raise CannotPadError("A term of attention has a length of its own.")
    given = nodes.Attention.of(old, [x.value for x in operands])
    masks = [all_real(nodes.scores_shape(given), lengths) for lengths in (queries, keys) if lengths]
    given = replace(given, masks=(*given.masks, *masks))
    if old.op == "attention_weights":
        return rewriting.guarded(Padded(nodes.weights(given), queries | keys))
    return rewriting.guarded(Padded(nodes.attention(given), a.query.lengths))


RULES: Mapping[str, Rule] = {
    **dict.fromkeys((*ELEMENTWISE, "dropout", "if_training"), _elementwise),
    **dict.fromkeys(("uniform", *draws.OPS), _draw),
    **dict.fromkeys(("conv", "grouped_conv", "max_pool", "average_pool"), slide),
    **dict.fromkeys(GATES, _recurrent),
    **dict.fromkeys(("attention", "attention_weights"), _attention),
    "conv_transpose": spread,
    "resize": _resize,
    "length": _length,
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
    "sum": _reduction,
    "max": _reduction,
    "softmax": _softmax,
    "cumsum": _cumsum,
    "cumprod": _cumprod,
    "argsort": _argsort,
    "scatter": _scatter,
    "matmul": _matmul,
    "batched_matmul": _batched_matmul,
    "batch_norm": _batch_norm,
}
