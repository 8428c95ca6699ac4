"""Operators that only rearrange elements. Most take constants too, since shape arithmetic is made of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from typing import Literal

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader import broadcasting, tensors
from adamas.formats.onnx.reader.builder import NetworkBuilder
from adamas.formats.onnx.reader.registry import ANY_DTYPE, operator
from adamas.formats.onnx.reader.symbolic_lengths import Length, SymbolicLength, product, quotient
from adamas.formats.onnx.reader.tensors import Constant, Dynamic, Tensor, as_integers, as_lengths
from adamas.graph import composites, ops, views
from adamas.graph.value import MAX_SIZE
from adamas.graph.walk import substitute, topological

TensorOrList = Tensor | Sequence[int]
_MAX_PIECES = 4096


@operator("Identity", ANY_DTYPE, takes_constants=True)
def identity(x: Tensor) -> Tensor:
    # An exporter stores equal initializers once, and names the others in this way. They are not tied.
    return replace(x, name="") if isinstance(x, Constant) else x


@operator("Reshape", ANY_DTYPE, takes_constants=True)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    lengths = [
        x.shape[a] if n == 0 and not allowzero else n for a, n in enumerate(as_lengths(shape, "shape"))
    ]
    if lengths.count(-1) == 1:
        rest = quotient(product(x.shape), product(n for n in lengths if n != -1))
        lengths[lengths.index(-1)] = -1 if rest is None else rest
    if any(isinstance(n, int) and n < 0 for n in lengths):
        raise AdamasError(f"it cannot reshape {x.shape} to {tuple(lengths[:9])}.")
    return x.reshaped(lengths)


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
    x: Tensor,
    starts: TensorOrList,
    ends: TensorOrList,
    axes: TensorOrList | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    firsts, lasts = as_integers(starts, "starts"), as_lengths(ends, "ends")
    chosen = x.axes(range(len(firsts)) if axes is None else axes)
    strides = [1] * len(firsts) if steps is None else as_integers(steps, "steps")
    for axis, start, end, step in zip(chosen, firsts, lasts, strides, strict=True):
        part = _python_slice(x.shape[axis], start, end, step)
        if part is not None:
            x = x.sliced(axis, part)
    return x


def _python_slice(length: Length, start: int, end: Length, step: int) -> views.SliceBounds | None:
    """Translate ONNX's slice of an axis into Python's terms, or return None if it takes the whole axis."""
    if isinstance(length, SymbolicLength):
        # Exporters write a huge number for "to the end".
        sign = 1 if step > 0 else -1
        is_to_end = (end == length and not length.time_power) or sign * int(end) >= MAX_SIZE
        if start == 0 and is_to_end and step == 1:
            return None
        return None if start >= MAX_SIZE and step < 0 else start, None if is_to_end else int(end), step
    # Going backwards from before the first element, ONNX takes that element where Python takes none.
    indices = range(length)[max(start, -length) : int(end) : step]
    if indices == range(length):
        return None
    return (indices.start, indices.stop if indices.stop >= 0 else None, step) if indices else (0, 0, 1)


@operator("Split", ANY_DTYPE, takes_constants=True)
def split(x: Tensor, split: TensorOrList | None = None, *, axis: int = 0, num_outputs: int) -> list[Tensor]:
    axis = x.axis(axis)
    if isinstance(x, Dynamic) and x.rows_axis == axis:
        raise tensors.mixes_rows_error()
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
    if len({(x.shape[:axis], x.shape[axis + 1 :]) for x in xs}) > 1:
        raise AdamasError(f"the shapes {[x.shape for x in xs[:8]]} differ on another axis than {axis}.")
    if not dynamic:
        parts = [tensors.require_constant(x, "input") for x in xs]
        builder.charge([sum(part.array.size for part in parts)])
        return Constant(np.concatenate([p.array for p in parts], axis), "", any(p.is_learned for p in parts))
    if len(xs) > 1 and any(x.rows_axis == axis for x in dynamic):
        raise tensors.mixes_rows_error()
    operands = [
        x
        if isinstance(x, Dynamic)
        else broadcasting.constant_to_dynamic(builder, x, x.shape, dynamic[0].rows_axis)
        for x in xs
        if x.shape[axis] != 0
    ]
    template, aligned = broadcasting.align_layouts(operands, [axis])
    values = [tensors.require_dynamic(x).value for x in aligned]
    if len(values) == 1:
        return template
    return template.with_value(views.concatenate(values, template.axis_map[axis][0]))


def take_indices(x: Dynamic, axis: int, indices: Sequence[int]) -> Dynamic:
    """Gather constant indices along an axis, as one slice for each run of consecutive ones."""
    x, (value_axis,) = x.for_op_along([axis])
    runs = [[n for _, n in run] for _, run in groupby(enumerate(indices), lambda e: (e[1] - e[0], e[1] < 0))]
    if len(runs) > _MAX_PIECES:
        raise AdamasError(f"it takes {len(runs):,} separate pieces, past the limit of {_MAX_PIECES:,}.")
    parts = [views.sliced(x.value, value_axis, (run[0], run[-1] + 1 or None, 1)) for run in runs]
    return x.with_value(views.concatenate(parts, value_axis))


@operator("Gather", ANY_DTYPE, takes_constants=True)
def gather(builder: NetworkBuilder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = x.axis(axis)
    if isinstance(indices, Dynamic):
        return _look_up(builder, tensors.require_constant(x, "table"), indices, axis)
    shape = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
    if isinstance(x, Constant):
        builder.charge([int(length) for length in shape])
        return replace(x, array=np.asarray(x.array.take(indices.array, axis), x.array.dtype), name="")
    positions = as_integers(indices, "indices")
    length = x.shape[axis]
    if isinstance(length, int) and not all(-length <= index < length for index in positions):
        raise AdamasError(f"an index is outside the {length} entries of axis {axis}.")
    y = take_indices(x, axis, positions)
    if indices.ndim == 0:
        return y.squeezed([axis])
    return y if indices.ndim == 1 else y.reshaped(shape)


def _look_up(builder: NetworkBuilder, table: Constant, indices: Dynamic, axis: int) -> Dynamic:
    """Gather from a constant table. Indices that come straight from an input make it an embedding."""
    weight = builder.weight("embeddings", table, np.moveaxis(table.array, axis, 0))
    (raw_indices,) = substitute([indices.value], builder.before_truncation)
    if all(v.op in ("parameter", *broadcasting.REARRANGING_OPS) for v in topological([raw_indices])):
        value = composites.embedding(weight, raw_indices)
    else:
        wrapped = ops.where(indices.value < 0, indices.value + weight.shape[0], indices.value)
        # `take` clamps its indices, which would pass off the nearest entry as the answer.
        nan_if_outside = ops.where((wrapped >= 0) & (wrapped < weight.shape[0]), 0, math.nan)
        value = views.take(weight, wrapped, 0) + nan_if_outside[(..., *[None] * (weight.ndim - 1))]
    entry_axes = [(value_axis,) for value_axis in range(raw_indices.ndim, value.ndim)]
    return Dynamic(
        value, (*entry_axes[:axis], *indices.axis_map, *entry_axes[axis:]), indices.batch, table.dtype
    )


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
    widths = as_integers(pads, "pads")
    chosen = range(x.ndim) if axes is None else x.axes(axes)
    fill = value if isinstance(value, float) else float(tensors.require_constant(value, "value").array.item())
    for axis, before, after in zip(chosen, widths[: len(chosen)], widths[len(chosen) :], strict=True):
        if min(before, after) < 0:
            x = x.sliced(axis, (max(-before, 0), min(after, 0) or None, 1))
        before, after = max(before, 0), max(after, 0)
        if not before + after:
            continue
        x, (value_axis,) = x.for_op_along([axis])
        if mode != "constant":
            if before + after > _MAX_PIECES:
                raise AdamasError(f"its {mode} padding is past the limit of {_MAX_PIECES:,}.")
            builder.charge([int(x.shape[axis])])
            x = take_indices(x, axis, np.pad(np.arange(int(x.shape[axis])), (before, after), mode).tolist())
        elif fill:
            is_inside = views.padded(ops.where(x.value < 0, 1, 1), value_axis, before, after) > 0
            x = x.with_value(ops.where(is_inside, views.padded(x.value, value_axis, before, after), fill))
        else:
            x = x.with_value(views.padded(x.value, value_axis, before, after))
    return x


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
    height, width = (int(length) // blocksize for length in x.shape[2:])
    x = x.reshaped([rows, channels, height, blocksize, width, blocksize])
    x = x.transposed([0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return x.reshaped([rows, channels * blocksize**2, height, width])
