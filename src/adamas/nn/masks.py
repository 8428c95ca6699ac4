"""Carrying masks through ops, and rewriting the ops over time so that padding takes no part in them.

Ops are built as they are written. `resolve` walks back from a result to the nodes that hold masks, and builds
each op again by its rule here. An op that has none is refused.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from adamas.errors import AdamasError
from adamas.graph import ops, primitives, views
from adamas.graph.value import ELEMENTWISE, ROWS, Value, describe
from adamas.graph.walk import rewrite, topological
from adamas.nn import padding, probabilities
from adamas.nn.padding import Layout

Masks = Mapping[int, Value]
"""For each padded axis, its mask. Attention's scores have two such axes."""

_UNBOUNDED_AT_ZERO = ("sqrt", "log", "divide")

WAY_OUT = (
    "To handle the padding yourself, write a Layer whose build sets scope.mask to the result's mask, or None."
)


@dataclass(frozen=True)
class Masked:
    value: Value
    """Ops on it know nothing of the masks."""
    masks: Masks = field(default_factory=dict)

    def node(self) -> Value:
        """The value, for ops that are to honour its masks."""
        return _node(self.value, self.masks) if self.masks else self.value

    def filled(self, axes: Sequence[int], number: float = 0) -> "Masked":
        """Replace the padding along these axes with a number, and drop their masks."""
        value = self.value
        for axis in filter(self.masks.__contains__, axes):
            value = padding.filled(value, self.masks[axis], axis, number)
        return Masked(value, {axis: mask for axis, mask in self.masks.items() if axis not in axes})


def _node(value: Value, masks: Masks) -> Value:
    return Value("masked", (value, *masks.values()), value.shape, value.dtype, mask_axes=tuple(masks))


def resolve(value: Value) -> Masked:
    """The value, computed so that its real steps do not depend on the padding."""
    return _rebuilt(value, lambda old, given: _RULES.get(old.op, _refuse)(old, given))


def resolve_leniently(value: Value, *, may_move_steps: bool) -> Masked:
    """The same for a layer that sets its own mask. An op that would be refused stays as it was written."""

    def rule(old: Value, given: list[Masked]) -> Masked:
        if not may_move_steps and old.op == "slice" and old.attrs["axis"] in given[0].masks:
            return _as_written(old, given)
        try:
            return _RULES.get(old.op, _refuse)(old, given)
        except AdamasError:
            return _as_written(old, given)

    return _rebuilt(value, rule)


def resolve_loss(value: Value) -> Masked:
    """The same for a user's loss. Checkpoints know it by its graph, so only ops over time may change."""

    def plain(each: Value) -> Value:
        if each.op == "reshape":
            return primitives.reshape(each.inputs[0], each.shape)
        return each.inputs[0] if each.op == "masked" else each

    rules = {**_RULES, **dict.fromkeys(_UNBOUNDED_AT_ZERO, _elementwise)}
    found = _rebuilt(value, lambda old, given: rules.get(old.op, _refuse)(old, given))
    return Masked(rewrite([found.value], plain)[0], found.masks)


def _rebuilt(value: Value, rule: Callable[[Value, list[Masked]], Masked]) -> Masked:
    new: dict[Value, Masked] = {}
    for old in topological([value], lambda v: v.resolved or not v.is_masked or "mask_axes" in v.attrs):
        if old.resolved or not old.is_masked:
            new[old] = old.resolved or Masked(old)
        elif axes := old.attrs.get("mask_axes"):
            new[old] = Masked(_node(old, {}), dict(zip(axes, old.inputs[-len(axes) :], strict=True)))
        else:
            given = [new[source] for source in old.inputs]
            new[old] = (rule if any(each.masks for each in given) else _as_written)(old, given)
    return new[value]


def _as_written(old: Value, given: list[Masked]) -> Masked:
    x = given[0].value
    if old.op == "mean":
        return Masked(ops.mean(given[1].value, old.attrs["axes"], given[1].value.ndim == old.ndim))
    if old.op == "slice":
        return Masked(views.sliced(x, old.attrs["axis"], old.attrs["part"]))
    if old.op in ("sum", "max"):
        return Masked(primitives.reduce(old.op, x, set(_reduced(old))))
    return Masked(old.with_inputs(each.value for each in given))


def _refuse(old: Value, _: list[Masked]) -> Masked:
    raise AdamasError(
        f"The op {old.op} cannot leave out the padding of a masked sequence. Use the 1D layers, such as "
        f"Conv1D, which do. {WAY_OUT}"
    )


def _lined_up(given: list[Masked], axis: int) -> list[Masked]:
    """The operands, with any reversed ones moved to start where the forward ones do."""
    distinct = dict.fromkeys(each.masks[axis] for each in given if axis in each.masks)
    layouts = {mask: padding.layout_of(mask) for mask in distinct} if len(distinct) > 1 else {}
    if Layout.JOINED in layouts.values():
        padding.refuse_joined("which steps meet those of another masked sequence")
    forward = next((mask for mask, layout in layouts.items() if layout is Layout.ORIGINAL), None)

    def moved(x: Masked) -> Masked:
        if forward is None or axis not in x.masks or layouts[mask := x.masks[axis]] is Layout.ORIGINAL:
            return x
        wanted = padding.places(mask) + (padding.first_real(mask) - padding.first_real(forward))
        value, mask = padding.taken(x.value, mask, wanted, axis)
        return Masked(value, {**x.masks, axis: mask})

    return list(map(moved, given))


def _merged(given: list[Masked], axes: Sequence[int], neutral: float) -> tuple[list[Value], dict[int, Value]]:
    """The operands, and masks in which a step is real if it is in any. Other padding reads as `neutral`."""
    masks = {}
    for axis in axes:
        given = _lined_up(given, axis)
        if own := dict.fromkeys(each.masks[axis] for each in given if axis in each.masks):
            masks[axis] = reduce(operator.or_, own)
    return [
        each.filled([axis for axis in masks if each.masks.get(axis) != masks[axis]], neutral).value
        for each in given
    ], masks


def _elementwise(old: Value, given: list[Masked]) -> Masked:
    given = [each.filled([a for a in each.masks if each.value.shape[a] != old.shape[a]]) for each in given]
    values, masks = _merged(given, range(old.ndim), 1 if old.op in ("multiply", "divide") else 0)
    return Masked(old.with_inputs(values), masks)


def _away_from_zero(old: Value, given: list[Masked]) -> Masked:
    """Padding is often 0, and an infinite gradient there would turn the weights' gradients into NaN."""
    *others, last = given
    if not probabilities.bounds(last.value).low > 0:
        last = Masked(last.filled(list(last.masks), 1).value, last.masks)
    return _elementwise(old, [*others, last])


def _reduced(old: Value) -> range:
    return range(old.attrs["start"], old.attrs["stop"])


def _real_steps(x: Masked, axis: int) -> Value:
    return ops.sum(padding.spread(x.masks[axis], axis, x.value.ndim), axis, keepdims=True)


def _reduction(old: Value, given: list[Masked]) -> Masked:
    (x,), axes = given, _reduced(old)
    inner = x.filled(axes, 0 if old.op == "sum" else -math.inf)
    y = primitives.reduce(old.op, inner.value, set(axes))
    for axis in filter(x.masks.__contains__, axes if old.op == "max" else ()):
        y = ops.where(_real_steps(x, axis) > 0, y, 0)
    return Masked(y, inner.masks)


def _mean(old: Value, given: list[Masked]) -> Masked:
    x, axes = given[1], old.attrs["axes"]
    if x.masks.keys().isdisjoint(axes):
        y = Masked(_as_written(old, given).value, x.masks)
    else:
        y = Masked(ops.mean(x.value, [axis for axis in axes if axis not in x.masks], keepdims=True), x.masks)
    for axis in filter(x.masks.__contains__, axes):
        inner = y.filled([axis])
        total = ops.sum(inner.value, axis, keepdims=True)
        y = Masked(total / ops.maximum(_real_steps(x, axis), 1), inner.masks)
    if old.ndim == x.value.ndim:
        return y
    masks = {axis - sum(gone < axis for gone in axes): mask for axis, mask in y.masks.items()}
    return Masked(primitives.reshape(y.value, old.shape), masks)


def _softmax(old: Value, given: list[Masked]) -> Masked:
    return Masked(old.with_inputs([given[0].filled([old.ndim - 1], padding.NO_SCORE).value]), given[0].masks)


def _matmul(old: Value, given: list[Masked]) -> Masked:
    x = given[0].filled([old.ndim - 1])
    return Masked(old.with_inputs([x.value, given[1].value]), x.masks)


def _transpose(old: Value, given: list[Masked]) -> Masked:
    masks = {old.attrs["axes"].index(axis): mask for axis, mask in given[0].masks.items()}
    return Masked(old.with_inputs([given[0].value]), masks)


def _reshape(old: Value, given: list[Masked]) -> Masked:
    (x,), before, masks = given, given[0].value.shape, {}
    for axis, mask in given[0].masks.items():
        if (place := views.axis_after_reshape(before, old.shape, axis)) is not None and place not in masks:
            masks[place] = mask
            continue
        x = x.filled([axis])
        if before[axis] != 1:
            place, count = _merged_axis(old, axis)
            repeated = ops.where(mask[..., None], ops.where(primitives.positions(count) > 0, 1, 1), 0)
            masks[place] = primitives.reshape(repeated, (ROWS, old.shape[place])) > 0
    return Masked(primitives.reshape(x.value, old.shape), masks)


def _merged_axis(reshape: Value, axis: int) -> tuple[int, int]:
    """The axis in which a reshape joins time with later axes, and how many places each step has there."""
    before, after = reshape.inputs[0].shape, reshape.shape
    for place in range(1, len(after)):
        (unknown, rest), (other, total) = views.extent(after[place + 1 :]), views.extent(before[axis + 1 :])
        if views.extent(after[:place]) == views.extent(before[:axis]) and after[place] != 1:
            if unknown == other and total % rest == 0:
                return place, total // rest
            break
    raise AdamasError(
        f"Reshaping {describe(before)} to {describe(after)} would mix a masked sequence's steps with its "
        f"padding. Keep the time axis whole, or use Flatten, which reads padding as zeros. {WAY_OUT}"
    )


def _slice(old: Value, given: list[Masked]) -> Masked:
    (x,), axis = given, old.attrs["axis"]
    if axis not in x.masks:
        return Masked(_as_written(old, given).value, x.masks)
    y, mask = padding.sliced(x.value, x.masks[axis], axis, old.attrs["part"])
    masks = {**x.masks, axis: mask}
    return Masked(y, {axis: mask for axis, mask in masks.items() if mask is not None})


def _concatenate(old: Value, given: list[Masked]) -> Masked:
    axis = old.attrs["axis"]
    values, masks = _merged(given, [other for other in range(old.ndim) if other != axis], 0)
    if any(axis in each.masks for each in given):
        steps = [x.masks[axis] if axis in x.masks else padding.all_real(x.value, axis) > 0 for x in given]
        masks[axis] = ops.concatenate(steps, 1) > 0
    return Masked(old.with_inputs(values), masks)


def _pad(old: Value, given: list[Masked]) -> Masked:
    (x,), axis, masks = given, old.attrs["axis"], dict(given[0].masks)
    if axis in masks:
        masks[axis] = padding.widened(masks[axis], old.attrs["before"], old.attrs["after"])
    return Masked(old.with_inputs([x.filled([axis]).value]), masks)


_RULES: Mapping[str, Callable[[Value, list[Masked]], Masked]] = {
    **dict.fromkeys((*ELEMENTWISE, "dropout", "if_training"), _elementwise),
    **dict.fromkeys(_UNBOUNDED_AT_ZERO, _away_from_zero),
    "uniform": _as_written,
    "sum": _reduction,
    "max": _reduction,
    "mean": _mean,
    "softmax": _softmax,
    "matmul": _matmul,
    "transpose": _transpose,
    "reshape": _reshape,
    "slice": _slice,
    "concatenate": _concatenate,
    "pad": _pad,
}
