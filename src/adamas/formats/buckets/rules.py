"""How each op is computed on padded operands, so that a row's real steps get the result of its exact length.

A rule gets the op of the network with open lengths, and its operands already padded. See `padded` for what it
may assume. A network that has an op with no rule in `RULES` is compiled for each length.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from adamas.formats.buckets import moves
from adamas.formats.buckets.padded import (
    CannotPadError,
    Lengths,
    Padded,
    Rewriting,
    Rule,
    all_real,
    chosen,
    from_the_end,
    rebuilt,
    stepwise,
    with_rank,
)
from adamas.formats.buckets.windows import slide, spread
from adamas.formats.lengths import rebuild_node
from adamas.graph import draws, dtypes
from adamas.graph.attention import nodes
from adamas.graph.recurrence.cells import GATES, recurrent
from adamas.graph.row_checks import is_check
from adamas.graph.value import ELEMENTWISE, UNKNOWN, Value, broadcast_shape
from adamas.graph.walk import topological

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
    is_unguarded = UNKNOWN in old.shape and not old.has_rows and old in rewriting.differentiated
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


def _elementwise(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    lengths = rewriting.merged(from_the_end(x, old.ndim) for x in operands)
    is_lifted = not old.has_rows and any(x.is_lifted for x in operands)
    values = [with_rank(x.value, old.ndim + is_lifted) if x.is_lifted else x.value for x in operands]
    shape = broadcast_shape(values)
    for place, (source, x) in enumerate(zip(old.inputs, operands, strict=True)):
        # The gradient of an operand that is repeated over the steps, or the rows, is a sum over them.
        is_repeated = len(x.lengths) < len(lengths) or not source.has_rows
        has_gradient = source in rewriting.differentiated and source.dtype == "float32"
        if lengths and is_repeated and has_gradient and old.has_rows:
            values[place] = chosen(all_real(shape, lengths), values[place], 1)
    if is_check(old) and lengths:  # Padding passes.
        if not old.has_rows and not is_lifted:
            return _checked_by_host(rewriting, Value("where", values, shape, old.dtype), lengths)
        values[0] |= ~all_real(shape, {axis + is_lifted: length for axis, length in lengths.items()})
    return Padded(Value(old.op, values, shape, old.dtype, **old.attrs), lengths, is_lifted)


def _checked_by_host(rewriting: Rewriting, choice: Value, lengths: Lengths) -> Padded:
    """Turn a check of values without rows, such as the places in a table, into a condition of the lengths."""
    if any(value.op == "parameter" for value in topological(choice.inputs[:1])):
        raise CannotPadError("A value without rows has no one length.")
    shape = (1, *choice.shape)
    is_real = all_real(shape, {axis + 1: length for axis, length in lengths.items()})
    rewriting.require((choice.inputs[0] | ~is_real).all(tuple(range(1, len(shape)))))
    return Padded(choice, lengths)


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
    return Padded(rebuilt(old, operands), lengths)


def _length(_: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    (x,) = operands
    if old.attrs["axis"] in x.lengths:
        return Padded(x.lengths[old.attrs["axis"]], is_lifted=True)
    return Padded(rebuilt(old, operands))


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
        return stepwise(rewriting, old, operands)
    return rewriting.guarded(Padded(rebuild_node(old, [x.filled(-math.inf, [old.ndim - 1])]), x.lengths))


def _cumsum(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    y = stepwise(rewriting, old, operands)
    return rewriting.guarded(y) if old.has_rows and old.attrs["axis"] in y.lengths else y


def _cumprod(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    (x,) = operands
    return rewriting.guarded(Padded(rebuild_node(old, [x.filled(1)]), x.lengths))


def _argsort(rewriting: Rewriting, old: Value, operands: list[Padded]) -> Padded:
    """The sort is stable, so the padding ends up behind every real step."""
    (x,), last = operands, old.ndim - 1
    if last not in x.lengths:
        return stepwise(rewriting, old, operands)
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
    left, right = (dict(from_the_end(x, old.ndim)) for x in operands)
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
    **moves.RULES,
    **dict.fromkeys((*ELEMENTWISE, "dropout", "if_training"), _elementwise),
    **dict.fromkeys(("uniform", *draws.OPS), _draw),
    **dict.fromkeys(("conv", "grouped_conv", "max_pool", "average_pool"), slide),
    **dict.fromkeys(GATES, _recurrent),
    **dict.fromkeys(("attention", "attention_weights"), _attention),
    "conv_transpose": spread,
    "resize": _resize,
    "length": _length,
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
