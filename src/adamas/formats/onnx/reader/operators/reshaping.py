"""Operators that only rearrange elements. Most take constants too, since shape arithmetic is made of them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Literal

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader import broadcasting, tensors
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.element_types import ANY_DTYPE, scalar
from adamas.formats.onnx.reader.operators.indexing import take, take_indices
from adamas.formats.onnx.reader.registry import operator
from adamas.formats.onnx.reader.symbolic_lengths import (
    Length,
    SymbolicLength,
    as_scalar,
    computed,
    is_open,
    is_positive,
    missing_length,
    product,
    step_count,
)
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor, as_integers, as_lengths
from adamas.graph import open_lengths, ops, views
from adamas.graph.ops.rearranging import SOURCE_OF_PLACE
from adamas.graph.value import MAX_SIZE, Value

TensorOrList = Tensor | Sequence[int]


@operator("Identity", ANY_DTYPE, takes_constants=True)
def identity(x: Tensor) -> Tensor:
    # An exporter stores equal initializers once, and names the others in this way. They are not tied.
    return replace(x, name="") if isinstance(x, Constant) else x


@operator("Reshape", ANY_DTYPE, takes_constants=True)
def reshape(builder: NetworkBuilder, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    lengths = [
        x.shape[a] if n == 0 and not allowzero else n for a, n in enumerate(as_lengths(shape, "shape"))
    ]
    if lengths.count(-1) == 1:
        rest = missing_length(product(x.shape), product(n for n in lengths if n != -1))
        lengths[lengths.index(-1)] = -1 if rest is None else rest
    if any(isinstance(n, int) and n < 0 for n in lengths):
        raise AdamasError(f"it cannot reshape {x.shape} to {tuple(lengths[:9])}.")
    return (broadcasting.as_dynamic(builder, x) if any(map(is_open, lengths)) else x).reshaped(lengths)


@operator("Flatten", ANY_DTYPE, takes_constants=True)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else x.axis(axis)
    return x.reshaped([product(x.shape[:axis]), product(x.shape[axis:])])


@operator("Squeeze", ANY_DTYPE, takes_constants=True)
def squeeze(x: Tensor, axes: TensorOrList | None = None) -> Tensor:
    ones = [axis for axis, length in enumerate(x.shape) if length == 1]
    return x.squeezed(ones if axes is None else x.axes(axes))


@operator("Unsqueeze", ANY_DTYPE, takes_constants=True)
def unsqueeze(x: Tensor, axes: TensorOrList) -> Tensor:
    return x.unsqueezed(set(x.axes(axes, added=len(as_integers(axes, "axes")))))


@operator("Transpose", ANY_DTYPE, takes_constants=True)
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    rank = x.ndim
    if perm is not None and len(perm) != rank:
        raise AdamasError(f"its perm has {len(perm)} axes, but its input has {rank}.")
    return x.transposed(range(rank)[::-1] if perm is None else x.axes(perm))


@operator("Slice", ANY_DTYPE, takes_constants=True)
def sliced(
    builder: NetworkBuilder,
    x: Tensor,
    starts: TensorOrList,
    ends: TensorOrList,
    axes: TensorOrList | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    firsts, lasts = as_lengths(starts, "starts"), as_lengths(ends, "ends")
    chosen = x.axes(range(len(firsts)) if axes is None else axes)
    strides = [1] * len(firsts) if steps is None else as_integers(steps, "steps")
    for axis, start, end, step in zip(chosen, firsts, lasts, strides, strict=True):
        x = _sliced_along(builder, x, axis, start, end, step)
    return x


def _sliced_along(
    builder: NetworkBuilder, x: Tensor, axis: int, start: Length, end: Length, step: int
) -> Tensor:
    length = x.shape[axis]
    if end == length and step > 0:
        end = MAX_SIZE
    if isinstance(start, int) and isinstance(end, int):
        part = _python_slice(length, start, end, step)
        return x if part is None else x.sliced(axis, part)
    x, (value_axis,) = broadcasting.as_dynamic(builder, x).for_op_along([axis])
    if start == 0 and step == 1 and is_positive(end) and isinstance(length, int):  # A table of positions.
        y = x.with_value(open_lengths.crop_to(x.value, builder.shapes.positions(end), value_axis))
        return y.certainly_of_shape([*x.shape[:axis], end, *x.shape[axis + 1 :]])
    first = _clamped(start, length, 0, length - 1 if step < 0 else length)
    last = _clamped(end, length, -1, length - 1) if step < 0 else _clamped(end, length, 0, length)
    steps = broadcasting.positions(builder, step_count(first, last, step))
    return take(builder, x, axis, steps.with_value(as_scalar(first) + steps.value * step, "int64"))


def _clamped(bound: Length, length: Length, least: int, most: Length) -> Length:
    """Return the bound of a slice as a position from the start of the axis, within these limits."""
    if bound == 0 or (isinstance(bound, int) and abs(bound) >= MAX_SIZE):
        return 0 if bound == 0 else most if bound > 0 else least
    position = as_scalar(bound)
    position = ops.where(position < 0, position + as_scalar(length), position)
    return computed(ops.minimum(ops.maximum(position, as_scalar(least)), as_scalar(most)))


def _python_slice(length: Length, start: int, end: int, step: int) -> views.SliceBounds | None:
    """Translate ONNX's slice of an axis into Python's terms, or return None if it takes the whole axis."""
    if isinstance(length, SymbolicLength):
        # Exporters write a huge number for "to the end".
        sign = 1 if step > 0 else -1
        is_to_end = sign * end >= MAX_SIZE
        if start == 0 and is_to_end and step == 1:
            return None
        return None if start >= MAX_SIZE and step < 0 else start, None if is_to_end else end, step
    # Going backwards from before the first element, ONNX takes that element where Python takes none.
    indices = range(length)[max(start, -length) : end : step]
    if indices == range(length):
        return None
    return (indices.start, indices.stop if indices.stop >= 0 else None, step) if indices else (0, 0, 1)


@operator("Split", ANY_DTYPE, takes_constants=True)
def split(
    builder: NetworkBuilder, x: Tensor, split: TensorOrList | None = None, *, axis: int = 0, num_outputs: int
) -> list[Tensor]:
    axis = x.axis(axis)
    if isinstance(x, Dynamic) and x.rows_axis == axis:
        raise tensors.mixes_rows_error()
    if split is not None and is_open(x.shape[axis]):
        ends: list[Length] = list(accumulate(as_lengths(split, "split")))
        return [_sliced_along(builder, x, axis, a, b, 1) for a, b in zip([0, *ends], ends, strict=False)]
    length = int(x.shape[axis])
    if split is None:
        sizes = [-(-length // num_outputs)] * (num_outputs - 1)
        sizes.append(length - sum(sizes))
    else:
        sizes = as_integers(split, "split")
    if sum(sizes) != length or min(sizes) < 0:
        raise AdamasError(f"it cannot split a length of {length} into {sizes[:20]}.")
    return [x.sliced(axis, (end - size, end, 1)) for size, end in zip(sizes, accumulate(sizes), strict=True)]


@operator("Concat", ANY_DTYPE, takes_constants=True)
def concat(builder: NetworkBuilder, *xs: Tensor, axis: int) -> Tensor:
    axis = xs[0].axis(axis)
    dynamic = [x for x in xs if isinstance(x, Dynamic)]
    first, *others = ((*x.shape[:axis], *x.shape[axis + 1 :]) for x in xs)
    if not all(len(s) == len(first) and all(map(broadcasting.may_be_equal, s, first)) for s in others):
        raise AdamasError(f"the shapes {[x.shape for x in xs[:8]]} differ on another axis than {axis}.")
    if not dynamic:
        parts = [tensors.require_constant(x, "input") for x in xs]
        builder.charge([sum(part.array.size for part in parts)])
        array = np.concatenate([part.array for part in parts], axis)
        return Constant(array, "", any(part.is_learned for part in parts), parts[0].dtype)
    if len(xs) > 1 and any(x.rows_axis == axis for x in dynamic):
        raise tensors.mixes_rows_error()
    rows_axis = next((x.rows_axis for x in dynamic if x.rows_axis is not None), None)
    operands = [broadcasting.with_rows_along(builder, x, rows_axis) for x in xs if x.shape[axis] != 0]
    if any(x.value.has_rows for x in operands):
        operands = [x.with_rows() for x in operands]
    template, aligned = broadcasting.align_layouts(operands, [axis])
    values = [tensors.require_dynamic(x).value for x in aligned]
    if len(values) == 1:
        return template
    return template.with_value(views.concatenate(values, template.axis_map[axis][0]))


@operator("Expand", ANY_DTYPE, takes_constants=True)
def expand(builder: NetworkBuilder, x: Tensor, shape: Tensor) -> Tensor:
    return broadcasting.broadcast_to(builder, x, as_lengths(shape, "shape"))


@operator("Tile", ANY_DTYPE, takes_constants=True)
def tile(builder: NetworkBuilder, x: Tensor, repeats: Tensor) -> Tensor:
    for axis, (length, count) in enumerate(zip(x.shape, as_lengths(repeats, "repeats"), strict=True)):
        if count != 1:
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            copies = broadcasting.broadcast_to(
                builder, x.unsqueezed([axis]), [*before, count, length, *after]
            )
            x = copies.reshaped([*before, product([count, length]), *after])
    return x


@operator("Pad", ANY_DTYPE)
def pad(
    builder: NetworkBuilder,
    x: Dynamic,
    pads: TensorOrList,
    value: Tensor | float = 0.0,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Dynamic:
    widths = as_lengths(pads, "pads")
    chosen = range(x.ndim) if axes is None else x.axes(axes)
    fill = value if isinstance(value, float) else tensors.require_constant(value, "value").array.item()
    for axis, before, after in zip(chosen, widths[: len(chosen)], widths[len(chosen) :], strict=True):
        if not (isinstance(before, int) and isinstance(after, int)):
            x = _padded_by_indices(builder, x, axis, before, after, mode, fill)
            continue
        if min(before, after) < 0:
            x = x.sliced(axis, (max(-before, 0), min(after, 0) or None, 1))
        before, after = max(before, 0), max(after, 0)
        if not before + after:
            continue
        if mode == "constant":
            x = padded_with(x, axis, before, after, fill)
        elif isinstance(length := x.shape[axis], int):
            builder.charge([before + length + after])
            x = take_indices(x, axis, np.pad(np.arange(length), (before, after), mode).tolist())
        else:
            x = _padded_by_indices(builder, x, axis, before, after, mode, fill)
    return x


def padded_with(x: Dynamic, axis: int, before: int, after: int, fill: float) -> Dynamic:
    x, (value_axis,) = x.for_op_along([axis])
    widths = [(before, after) if a == value_axis else (0, 0) for a in range(x.value.ndim)]
    return x.with_value(ops.pad(x.value, widths, constant_values=fill))


def _padded_by_indices(
    builder: NetworkBuilder, x: Dynamic, axis: int, before: Length, after: Length, mode: str, fill: float
) -> Dynamic:
    """Pad an axis whose length or padding is open, by finding the source of each new element."""
    length = as_scalar(x.shape[axis])
    places = broadcasting.positions(builder, x.shape[axis] + before + after)
    source = places.value - as_scalar(before)
    inside = SOURCE_OF_PLACE["edge" if mode == "constant" else mode](source, length)
    y = take(builder, x, axis, places.with_value(inside, "int64"))
    if mode != "constant":
        return y
    is_inside = places.with_value(ops.equal(source, inside), "bool").unsqueezed(range(1, x.ndim - axis))

    def filled(entry: Value, is_kept: Value) -> Value:
        return ops.where(is_kept, entry, scalar(fill, x.dtype))

    return broadcasting.apply_elementwise(builder, filled, [y, is_inside], dtype=x.dtype)


@operator("DepthToSpace", ANY_DTYPE)
def depth_to_space(x: Dynamic, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Dynamic:
    rows, channels, height, width = x.shape
    block = [blocksize, blocksize]
    depth = int(channels) // blocksize**2
    if mode == "DCR":
        x = x.reshaped([rows, *block, depth, height, width]).transposed([0, 3, 4, 1, 5, 2])
    else:
        x = x.reshaped([rows, depth, *block, height, width]).transposed([0, 1, 4, 2, 5, 3])
    return x.reshaped([rows, depth, height * blocksize, width * blocksize])


@operator("SpaceToDepth", ANY_DTYPE)
def space_to_depth(x: Dynamic, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Dynamic:
    rows, channels = x.shape[:2]
    height, width = (missing_length(length, blocksize) or 0 for length in x.shape[2:])
    x = x.reshaped([rows, channels, height, blocksize, width, blocksize])
    x = x.transposed([0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return x.reshaped([rows, channels * blocksize**2, height, width])
