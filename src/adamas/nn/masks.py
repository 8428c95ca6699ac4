"""Carrying masks through ops, and rewriting ops so that the padding of a sequence takes no part in them.

Ops are first built as they are written. `resolve` then walks back from a result to the nodes that hold masks,
and builds each op again by its rule in `_RULES`. A rule gets the op as it was written and its operands with
their masks, and returns the new value with its masks. An op that has no rule is refused.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

from adamas.errors import AdamasError
from adamas.graph import draws, indexing, ops, primitives, products, views
from adamas.graph.attention import nodes as attention
from adamas.graph.open_lengths import positions_along
from adamas.graph.row_checks import is_check
from adamas.graph.value import ELEMENTWISE, ROWS, Shape, Value, as_float, describe
from adamas.graph.walk import rewrite, topological
from adamas.nn import padding, probabilities
from adamas.nn.padding import MaskOrder

Masks = Mapping[int, Value]
"""The mask of each padded axis, as (rows, length) booleans. Attention's scores have two such axes."""

_UNBOUNDED_AT_ZERO = ("sqrt", "log", "divide")
OWN_MASK_HINT = (
    "To handle the padding yourself, write a Layer whose build sets scope.mask to the result's mask, or None."
)


@dataclass(frozen=True)
class Masked:
    """A value together with the masks of its padded axes."""

    value: Value
    """A plain value: ops that are applied to it ignore the masks."""
    masks: Masks = field(default_factory=dict)

    def node(self) -> Value:
        """Return the value wrapped in a `masked` node, so that ops on it will honour its masks."""
        return _masked_node(self.value, self.masks) if self.masks else self.value

    def as_output(self) -> "Masked":
        """Return the value with zeros in the padding of the axes after 1. See `padding.masks_of_output`."""
        value = self.value
        for axis in sorted(self.masks.keys() - {1}):
            value = padding.with_marked_padding(value, self.masks[axis], axis)
        return Masked(value, {axis: mask for axis, mask in self.masks.items() if axis == 1})

    def filled(self, axes: Sequence[int], number: float = 0) -> "Masked":
        """Replace the padding along these axes with a number, and drop their masks."""
        value = self.value
        for axis in filter(self.masks.__contains__, axes):
            value = padding.fill_padding(value, self.masks[axis], axis, number)
        return Masked(value, {axis: mask for axis, mask in self.masks.items() if axis not in axes})


def _masked_node(value: Value, masks: Masks) -> Value:
    return Value("masked", (value, *masks.values()), value.shape, value.dtype, mask_axes=tuple(masks))


Rule = Callable[[Value, list[Masked]], Masked]


def covers(mask: Value, shape: Shape) -> bool:
    """Return whether `mask` has the leading axes of `shape`, and at least one more axis follows them."""
    return len(shape) > mask.ndim and shape[: mask.ndim] == mask.shape


def resolve(value: Value) -> Masked:
    """Rebuild `value` so that its real steps do not depend on the padding, and return it with its masks."""
    return _rebuild(value, lambda old, operands: _RULES.get(old.op, _refuse)(old, operands))


def resolve_leniently(value: Value, *, may_move_steps: bool) -> Masked:
    """Like `resolve`, for a layer that sets its own mask: an op that would be refused stays as written.

    Unless `may_move_steps` is set, slices along a padded axis stay as written too.
    """

    def rule(old: Value, operands: list[Masked]) -> Masked:
        if not may_move_steps and old.op == "slice" and old.attrs["axis"] in operands[0].masks:
            return _unchanged(old, operands)
        try:
            return _RULES.get(old.op, _refuse)(old, operands)
        except AdamasError:
            return _unchanged(old, operands)

    return _rebuild(value, rule)


def resolve_loss(value: Value) -> Masked:
    """Like `resolve`, for a user's loss.

    A checkpoint recognizes a loss by its graph, so only ops over time change, and no wrappers remain.
    """

    def strip(node: Value) -> Value:
        if node.op == "reshape":
            return primitives.reshape(node.inputs[0], node.shape)
        return node.inputs[0] if node.op == "masked" else node

    rules = {**_RULES, **dict.fromkeys(_UNBOUNDED_AT_ZERO, _elementwise)}
    resolved = _rebuild(value, lambda old, operands: rules.get(old.op, _refuse)(old, operands))
    return Masked(rewrite([resolved.value], strip)[0], resolved.masks)


def _rebuild(value: Value, rule: Rule) -> Masked:
    """Apply `rule` to each op between the nodes that hold masks and `value`."""
    new: dict[Value, Masked] = {}
    for old in topological([value], lambda v: v.resolved or not v.is_masked or "mask_axes" in v.attrs):
        if old.resolved or not old.is_masked:
            new[old] = old.resolved or Masked(old)
        elif axes := old.attrs.get("mask_axes"):
            # A `masked` node without masks hides the ones behind it from later ops.
            masks = dict(zip(axes, old.inputs[-len(axes) :], strict=True))
            new[old] = Masked(_masked_node(old, {}), masks)
        else:
            operands = [new[source] for source in old.inputs]
            new[old] = rule(old, operands) if any(x.masks for x in operands) else _unchanged(old, operands)
    return new[value]


def _unchanged(old: Value, operands: list[Masked]) -> Masked:
    """Apply the op to the operands' plain values, as if they had no masks."""
    x = operands[0].value
    if old.op == "mean":
        return Masked(ops.mean(operands[1].value, old.attrs["axes"], operands[1].value.ndim == old.ndim))
    if old.op == "slice":
        return Masked(views.sliced(x, old.attrs["axis"], old.attrs["part"]))
    if old.op in ("sum", "max"):
        return Masked(primitives.reduce(old.op, x, set(_reduced_axes(old))))
    return Masked(old.with_inputs(operand.value for operand in operands))


def _refuse(old: Value, _: list[Masked]) -> Masked:
    raise AdamasError(
        f"The op {old.op} cannot leave out the padding of a masked sequence. Use the 1D layers, such as "
        f"Conv1D, which do. {OWN_MASK_HINT}"
    )


def _line_up(operands: list[Masked], axis: int) -> list[Masked]:
    """Shift any reversed operands along `axis`, so that their real steps start where the forward ones' do."""
    distinct = dict.fromkeys(x.masks[axis] for x in operands if axis in x.masks)
    if len(distinct) < 2:
        return operands
    orders = {mask: padding.order_of(mask) for mask in distinct}
    if MaskOrder.CONCATENATED in orders.values():
        padding.refuse_concatenated("which steps meet those of another masked sequence")
    forward = next((mask for mask, order in orders.items() if order is MaskOrder.ORIGINAL), None)

    def shifted(x: Masked) -> Masked:
        mask = x.masks.get(axis)
        if forward is None or mask is None or orders[mask] is MaskOrder.ORIGINAL:
            return x
        indices = padding.step_indices(mask) + (padding.first_real(mask) - padding.first_real(forward))
        value, mask = padding.take_steps(x.value, mask, indices, axis)
        return Masked(value, {**x.masks, axis: mask})

    return list(map(shifted, operands))


def _merge_masks(
    operands: list[Masked], axes: Sequence[int], neutral: float
) -> tuple[list[Value], dict[int, Value]]:
    """Return the operands' values, and masks along `axes` in which a step is real if it is in any operand.

    An operand whose own mask is narrower has `neutral` in place of its padding.
    """
    masks = {}
    for axis in axes:
        operands = _line_up(operands, axis)
        if distinct := dict.fromkeys(x.masks[axis] for x in operands if axis in x.masks):
            masks[axis] = reduce(operator.or_, distinct)
    values = [
        x.filled([axis for axis in masks if x.masks.get(axis) != masks[axis]], neutral).value
        for x in operands
    ]
    return values, masks


def _elementwise(old: Value, operands: list[Masked]) -> Masked:
    # A mask is dropped along an axis that broadcasts.
    operands = [x.filled([a for a in x.masks if x.value.shape[a] != old.shape[a]]) for x in operands]
    values, masks = _merge_masks(operands, range(old.ndim), 1 if old.op in ("multiply", "divide") else 0)
    return Masked(old.with_inputs(values), masks)


def _where(old: Value, operands: list[Masked]) -> Masked:
    """If it is a row check, then the padding passes."""
    if not is_check(old):
        return _elementwise(old, operands)
    condition, y, no_answer = operands
    is_valid = condition.filled(list(condition.masks), 1).value
    for axis, mask in y.masks.items():
        is_valid |= ~padding.broadcastable(mask, axis, old.ndim)
    return Masked(old.with_inputs([is_valid, y.value, no_answer.value]), y.masks)


def _away_from_zero(old: Value, operands: list[Masked]) -> Masked:
    """Set the padding of the last operand to 1, unless that operand is known to be positive.

    Padding is often 0, and an infinite gradient there would turn the weights' gradients into NaN.
    """
    *others, last = operands
    if not probabilities.bounds(last.value).low > 0:
        last = Masked(last.filled(list(last.masks), 1).value, last.masks)
    return _elementwise(old, [*others, last])


def _reduced_axes(old: Value) -> range:
    return range(old.attrs["start"], old.attrs["stop"])


def _count_real_steps(x: Masked, axis: int) -> Value:
    return ops.sum(padding.broadcastable(x.masks[axis], axis, x.value.ndim), axis, keepdims=True)


def _reduction(old: Value, operands: list[Masked]) -> Masked:
    (x,) = operands
    axes = _reduced_axes(old)
    # Over the rows, each step is reduced with only those rows that have it.
    filled = x.filled(list(x.masks) if 0 in axes else axes, 0 if old.op == "sum" else -math.inf)
    y = primitives.reduce(old.op, filled.value, set(axes))
    if old.op == "max":  # The maximum of no steps is 0.
        for axis in filter(x.masks.__contains__, axes):
            y = ops.where(_count_real_steps(x, axis) > 0, y, 0)
    return Masked(y, filled.masks)


def _mean(old: Value, operands: list[Masked]) -> Masked:
    """Average over the plain axes first, and then over each padded axis's real steps."""
    x, axes = operands[1], old.attrs["axes"]
    if x.masks.keys().isdisjoint(axes):
        y = Masked(_unchanged(old, operands).value, x.masks)
    else:
        y = Masked(ops.mean(x.value, [axis for axis in axes if axis not in x.masks], keepdims=True), x.masks)
    for axis in filter(x.masks.__contains__, axes):
        filled = y.filled([axis])
        total = ops.sum(filled.value, axis, keepdims=True)
        y = Masked(total / ops.maximum(_count_real_steps(x, axis), 1), filled.masks)
    if old.ndim == x.value.ndim:
        return y
    masks = {axis - sum(reduced < axis for reduced in axes): mask for axis, mask in y.masks.items()}
    return Masked(primitives.reshape(y.value, old.shape), masks)


def _softmax(old: Value, operands: list[Masked]) -> Masked:
    (x,) = operands
    return Masked(old.with_inputs([x.filled([old.ndim - 1], padding.NO_SCORE).value]), x.masks)


def _cumsum(old: Value, operands: list[Masked]) -> Masked:
    (x,) = operands
    return Masked(old.with_inputs([x.filled([old.attrs["axis"]]).value]), x.masks)


def _cumprod(old: Value, operands: list[Masked]) -> Masked:
    (x,), axis = operands, old.attrs["axis"]
    return Masked(ops.cumprod(x.filled([axis], 1).value, axis), x.masks)


def _matmul(old: Value, operands: list[Masked]) -> Masked:
    x = operands[0].filled([old.ndim - 1])
    return Masked(old.with_inputs([x.value, operands[1].value]), x.masks)


def _batched_matmul(old: Value, operands: list[Masked]) -> Masked:
    """Merge masks as a multiplication would, with each operand's depth last, and sum over its real steps."""
    a, b = operands
    lines, depth = old.ndim - 2, old.ndim - 1
    outer, inner = dict[int, Value](), []
    for axis, x in ((lines, a), (depth, _matrix_transpose(b))):
        x = x.filled([n for n in x.masks if n < lines and x.value.shape[n] != old.shape[n]])
        outer |= {axis: x.masks[lines]} if lines in x.masks else {}
        inner.append(Masked(x.value, {n: mask for n, mask in x.masks.items() if n != lines}))
    values, masks = _merge_masks(inner, range(old.ndim), 1)
    if (steps := masks.pop(depth, None)) is not None:
        values = [padding.fill_padding(x, steps, depth) if x.has_rows else x for x in values]
    right = (
        b.value if values[1] == products.matrix_transpose(b.value) else products.matrix_transpose(values[1])
    )
    return Masked(old.with_inputs([values[0], right]), masks | outer)


def _matrix_transpose(x: Masked) -> Masked:
    swapped = {x.value.ndim - 2: x.value.ndim - 1, x.value.ndim - 1: x.value.ndim - 2}
    masks = {swapped.get(axis, axis): mask for axis, mask in x.masks.items()}
    return Masked(products.matrix_transpose(x.value), masks)


def _transpose(old: Value, operands: list[Masked]) -> Masked:
    masks = {old.attrs["axes"].index(axis): mask for axis, mask in operands[0].masks.items()}
    return Masked(old.with_inputs([operands[0].value]), masks)


def _reshape(old: Value, operands: list[Masked]) -> Masked:
    """Follow each padded axis. If later axes are flattened into it, repeat each step of its mask."""
    (x,) = operands
    before = x.value.shape
    masks = {}
    for axis, mask in operands[0].masks.items():
        new_axis = views.axis_after_reshape(before, old.shape, axis)
        if new_axis is not None and new_axis not in masks:
            masks[new_axis] = mask
            continue
        x = x.filled([axis])
        if before[axis] != 1:
            new_axis, count = _flattened_axis(old, axis)
            repeated = ops.where(
                mask[..., None], ops.where(as_float(primitives.positions(count)) > 0, 1, 1), 0
            )
            masks[new_axis] = primitives.reshape(repeated, (ROWS, old.shape[new_axis])) > 0
    return Masked(primitives.reshape(x.value, old.shape), masks)


def _flattened_axis(reshape: Value, axis: int) -> tuple[int, int]:
    """Return the new axis into which a reshape flattens `axis`, and the elements that each step has there."""
    before, after = reshape.inputs[0].shape, reshape.shape
    for new_axis in range(1, len(after)):
        unknowns_after, size_after = views.extent(after[new_axis + 1 :])
        unknowns_before, size_before = views.extent(before[axis + 1 :])
        if views.extent(after[:new_axis]) == views.extent(before[:axis]) and after[new_axis] != 1:
            if unknowns_after == unknowns_before and size_before % size_after == 0:
                return new_axis, size_before // size_after
            break
    raise AdamasError(
        f"Reshaping {describe(before)} to {describe(after)} would mix a masked sequence's steps with its "
        f"padding. Keep the time axis whole, or use Flatten, which reads padding as zeros. {OWN_MASK_HINT}"
    )


def _slice(old: Value, operands: list[Masked]) -> Masked:
    (x,) = operands
    axis = old.attrs["axis"]
    if axis not in x.masks:
        return Masked(_unchanged(old, operands).value, x.masks)
    y, mask = padding.slice_steps(x.value, x.masks[axis], axis, old.attrs["part"])
    masks = {**x.masks, axis: mask}
    return Masked(y, {axis: mask for axis, mask in masks.items() if mask is not None})


def _concatenate(old: Value, operands: list[Masked]) -> Masked:
    axis = old.attrs["axis"]
    values, masks = _merge_masks(operands, [other for other in range(old.ndim) if other != axis], 0)
    if any(axis in x.masks for x in operands):
        steps = [x.masks[axis] if axis in x.masks else padding.all_real(x.value, axis) > 0 for x in operands]
        masks[axis] = ops.concatenate(steps, 1) > 0
    return Masked(old.with_inputs(values), masks)


def _pad(old: Value, operands: list[Masked]) -> Masked:
    (x,) = operands
    axis = old.attrs["axis"]
    masks = dict(x.masks)
    if axis in masks:
        masks[axis] = padding.widen_mask(masks[axis], old.attrs["before"], old.attrs["after"])
    return Masked(old.with_inputs([x.filled([axis]).value]), masks)


def cross_positions(query: Masked, key: Masked, value: Masked) -> tuple[Value, Value] | None:
    """Return the positions of the queries and of the keys, each counted from its own first real step.

    They broadcast to (rows, queries, keys). If both have the same padding, or none, there is no need of them.
    """
    of_query, of_key = query.masks.get(1), key.masks.get(1, value.masks.get(1))
    if of_query == of_key:
        return None
    if None in (of_query, of_key) and query.value.shape[1] == key.value.shape[1]:
        # They may be one sequence, and shifting only its keys would then show each query the future.
        raise AdamasError(
            "A causal mask or a window cannot line up a masked sequence with an unmasked one of the same "
            "length. Give both the query and the value a mask, as with Masking."
        )
    queries, keys = (
        as_float(positions_along(x.value, 1))[None] if mask is None else padding.step_positions(mask)
        for x, mask in ((query, of_query), (key, of_key))
    )
    return queries[:, :, None], keys[:, None]


def _attention(old: Value, operands: list[Masked]) -> Masked:
    """Hide the padded queries and keys of every operand. The weights are zeros there, and masked."""
    given = attention.Attention.of(old, operands)
    terms = [*given.masks, *([] if given.bias is None else [given.bias])]
    # For each operand, the axis of the scores that each of its own axes is.
    places = [(given.query, {1: 2}), (given.key, {1: 3}), (given.value, {1: 3})]
    places += [(term, {2: 2, 3: 3}) for term in terms]
    if any(x.masks.keys() - axes.keys() for x, axes in places):
        raise AdamasError(f"Attention can leave out padding only along its queries and keys. {OWN_MASK_HINT}")
    hidden = [padding.broadcastable(x.masks[a], axes[a], 4) for x, axes in places for a in x.masks]
    a = attention.Attention.of(old, [x.value for x in operands])
    a = replace(a, masks=(*a.masks, *dict.fromkeys(hidden)))
    if a.is_causal and (positions := cross_positions(given.query, given.key, given.value)):
        a = replace(a, masks=(*a.masks, (positions[1] <= positions[0])[:, None]), is_causal=False)
    if old.op == "attention_weights":
        masks = {axes[1]: x.masks[1] for x, axes in places[:2] if x.masks}
        return Masked(attention.weights(a), masks)
    return Masked(attention.attention(a), given.query.masks)


def _around(old: Value, operands: list[Masked]) -> tuple[list[Value], dict[int, Value]]:
    """Merge the operands' masks along every axis but the one that an op indexes."""
    others = [axis for axis in range(old.ndim) if axis != old.attrs["axis"]]
    operands = [x.filled([a for a in others if x.value.shape[a] != old.shape[a]]) for x in operands]
    return _merge_masks(operands, others, 0)


def _take(old: Value, operands: list[Masked]) -> Masked:
    """Indices count the real steps. Along their axis, the result has their mask."""
    (x, indices), axis = operands, old.attrs["axis"]
    if not axis:
        return Masked(old.with_inputs([x.value, indices.value]), indices.masks)
    if indices.value.ndim != old.ndim:
        return _refuse(old, operands)
    (source, places), masks = _around(old, operands)
    if axis in x.masks:
        places = padding.positions_of_steps(x.masks[axis], places, axis)
    if axis in indices.masks:
        masks[axis] = indices.masks[axis]
    return Masked(views.take(source, places, axis), masks)


def _scatter(old: Value, operands: list[Masked]) -> Masked:
    """Indices count the real steps. An update is left out if either it or its index is padding."""
    axis, reduction = old.attrs["axis"], old.attrs["reduction"]
    operands = [operands[0], *_line_up(operands[1:], axis)]
    (x, indices, updates), masks = _around(old, operands)
    for mask in dict.fromkeys(each.masks[axis] for each in operands[1:] if axis in each.masks):
        updates = padding.fill_padding(updates, mask, axis, 0 if reduction == "sum" else -math.inf)
    if axis in operands[0].masks:
        masks[axis] = operands[0].masks[axis]
        indices = padding.positions_of_steps(masks[axis], indices, axis)
    return Masked(indexing.scatter(x, indices, updates, axis, reduction), masks)


def _argsort(old: Value, operands: list[Masked]) -> Masked:
    (x,), axis = operands, old.ndim - 1
    if axis not in x.masks:
        return Masked(old.with_inputs([x.value]), x.masks)
    order, mask = padding.sort_steps(x.value, x.masks[axis], **old.attrs)
    return Masked(order, {**x.masks, axis: mask})


_RULES: Mapping[str, Rule] = {
    **dict.fromkeys((*ELEMENTWISE, "dropout", "if_training"), _elementwise),
    **dict.fromkeys(_UNBOUNDED_AT_ZERO, _away_from_zero),
    **dict.fromkeys(("uniform", "length", "positions_along", *draws.OPS), _unchanged),
    "where": _where,
    "cumsum": _cumsum,
    **dict.fromkeys(("attention", "attention_weights"), _attention),
    "cumprod": _cumprod,
    "sum": _reduction,
    "max": _reduction,
    "mean": _mean,
    "softmax": _softmax,
    "matmul": _matmul,
    "batched_matmul": _batched_matmul,
    "transpose": _transpose,
    "reshape": _reshape,
    "slice": _slice,
    "concatenate": _concatenate,
    "pad": _pad,
    "take": _take,
    "scatter": _scatter,
    "argsort": _argsort,
}
