"""Operators that only move elements about. Most take constants too, and so do the arithmetic of shapes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from typing import Literal

import numpy as np

from adamas.errors import AdamasError
from adamas.formats.onnx.reader.broadcasting import aligned, expanded, lifted
from adamas.formats.onnx.reader.builder import Builder
from adamas.formats.onnx.reader.lengths import Open, product, quotient
from adamas.formats.onnx.reader.registry import ANY_KIND, operator
from adamas.formats.onnx.reader.tensors import (
    Flow,
    Known,
    Tensor,
    axes_of,
    axis_of,
    flowing,
    integers,
    known,
    lengths_of,
    mixing,
    squeezed,
    unsqueezed,
)
from adamas.graph import composites, ops, views
from adamas.graph.value import MAX_SIZE
from adamas.graph.walk import substitute, topological

Numbers = Tensor | Sequence[int]
_MOST_PIECES = 4096


@operator("Identity", ANY_KIND, folds=True)
def identity(_: Builder, x: Tensor) -> Tensor:
    # An exporter stores equal initializers once, and names the others in this way. They are not tied.
    return replace(x, name="") if isinstance(x, Known) else x


@operator("Reshape", ANY_KIND, folds=True)
def reshape(_: Builder, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    lengths = [
        x.shape[a] if n == 0 and not allowzero else n for a, n in enumerate(lengths_of(shape, "shape"))
    ]
    if lengths.count(-1) == 1:
        rest = quotient(product(x.shape), product(n for n in lengths if n != -1))
        lengths[lengths.index(-1)] = -1 if rest is None else rest
    if any(isinstance(n, int) and n < 0 for n in lengths):
        raise AdamasError(f"it cannot reshape {x.shape} to {tuple(lengths[:9])}.")
    return x.reshaped(lengths)


@operator("Flatten", ANY_KIND, folds=True)
def flatten(_: Builder, x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == len(x.shape) else axis_of(axis, len(x.shape))
    return x.reshaped([product(x.shape[:axis]), product(x.shape[axis:])])


@operator("Squeeze", ANY_KIND, folds=True)
def squeeze(_: Builder, x: Tensor, axes: Numbers | None = None) -> Tensor:
    ones = [axis for axis, length in enumerate(x.shape) if length == 1]
    return squeezed(x, ones if axes is None else axes_of(axes, len(x.shape)))


@operator("Unsqueeze", ANY_KIND, folds=True)
def unsqueeze(_: Builder, x: Tensor, axes: Numbers) -> Tensor:
    return unsqueezed(x, set(axes_of(axes, len(x.shape) + len(integers(axes, "axes")))))


@operator("Transpose", ANY_KIND, folds=True)
def transpose(_: Builder, x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    rank = len(x.shape)
    if perm is not None and len(perm) != rank:
        raise AdamasError(f"its perm has {len(perm)} axes, but its input has {rank}.")
    return x.transposed(range(rank)[::-1] if perm is None else axes_of(perm, rank))


@operator("Slice", ANY_KIND, folds=True)
def sliced(
    _: Builder,
    x: Tensor,
    starts: Numbers,
    ends: Numbers,
    axes: Numbers | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    firsts, lasts = integers(starts, "starts"), lengths_of(ends, "ends")
    chosen = axes_of(range(len(firsts)) if axes is None else axes, len(x.shape))
    strides = [1] * len(firsts) if steps is None else integers(steps, "steps")
    for axis, start, end, step in zip(chosen, firsts, lasts, strides, strict=True):
        length = x.shape[axis]
        if isinstance(length, Open):
            is_to_end = (end == length and not length.times) or int(end) * (1 if step > 0 else -1) >= MAX_SIZE
            if (start, is_to_end, step) != (0, True, 1):
                x = x.sliced(
                    axis,
                    (
                        None if start >= MAX_SIZE and step < 0 else start,
                        None if is_to_end else int(end),
                        step,
                    ),
                )
            continue
        # Going backwards from before the first element, ONNX takes that element where Python takes none.
        places = range(length)[max(start, -length) : int(end) : step]
        if places != range(length):
            x = x.sliced(
                axis, (places.start, places.stop if places.stop >= 0 else None, step) if places else (0, 0, 1)
            )
    return x


@operator("Split", ANY_KIND, folds=True)
def split(
    builder: Builder, x: Tensor, split: Numbers | None = None, *, axis: int = 0, num_outputs: int
) -> list[Tensor]:
    axis = axis_of(axis, len(x.shape))
    if isinstance(x, Flow) and x.rows_axis == axis:
        raise mixing()
    length = int(x.shape[axis])
    each = -(-length // num_outputs)
    sizes = (
        [each] * (num_outputs - 1) + [length - each * (num_outputs - 1)]
        if split is None
        else integers(split, "split")
    )
    if sum(sizes) != length or min(sizes) < 0:
        raise AdamasError(f"it cannot split a length of {length} into {sizes[:20]}.")
    return [x.sliced(axis, (end - size, end, 1)) for size, end in zip(sizes, accumulate(sizes), strict=True)]


@operator("Concat", ANY_KIND, folds=True)
def concat(builder: Builder, *xs: Tensor, axis: int) -> Tensor:
    axis, flows = axis_of(axis, len(xs[0].shape)), [x for x in xs if isinstance(x, Flow)]
    if len({(x.shape[:axis], x.shape[axis + 1 :]) for x in xs}) > 1:
        raise AdamasError(f"the shapes {[x.shape for x in xs[:8]]} differ on another axis than {axis}.")
    if not flows:
        parts = [known(x, "input") for x in xs]
        builder.spend([sum(part.array.size for part in parts)])
        return Known(np.concatenate([p.array for p in parts], axis), "", any(p.is_learned for p in parts))
    if len(xs) > 1 and any(x.rows_axis == axis for x in flows):
        raise mixing()
    rows_axis, filled = flows[0].rows_axis, [x for x in xs if x.shape[axis] != 0]
    lead, laid = aligned(
        [x if isinstance(x, Flow) else lifted(builder, x, x.shape, rows_axis) for x in filled], [axis]
    )
    values = [flowing(x).value for x in laid]
    return lead if len(values) == 1 else lead.holding(views.concatenate(values, lead.groups[axis][0]))


def picked(x: Flow, axis: int, places: Sequence[int]) -> Flow:
    """As slices, one for each run of neighbours."""
    x, (place,) = x.along([axis])
    runs = [[n for _, n in run] for _, run in groupby(enumerate(places), lambda e: (e[1] - e[0], e[1] < 0))]
    if len(runs) > _MOST_PIECES:
        raise AdamasError(f"it takes {len(runs):,} separate pieces, past the limit of {_MOST_PIECES:,}.")
    parts = [views.sliced(x.value, place, (run[0], run[-1] + 1 or None, 1)) for run in runs]
    return x.holding(views.concatenate(parts, place))


@operator("Gather", ANY_KIND, folds=True)
def gather(builder: Builder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, len(x.shape))
    if isinstance(indices, Flow):
        return _looked_up(builder, known(x, "table"), indices, axis)
    shape = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
    if isinstance(x, Known):
        builder.spend([int(length) for length in shape])
        return replace(x, array=np.asarray(x.array.take(indices.array, axis), x.array.dtype), name="")
    places, length = integers(indices, "indices"), x.shape[axis]
    if isinstance(length, int) and not all(-length <= place < length for place in places):
        raise AdamasError(f"an index is outside the {length} entries of axis {axis}.")
    y = picked(x, axis, places)
    return y if len(indices.shape) == 1 else y.reshaped(shape) if indices.shape else squeezed(y, [axis])


def _looked_up(builder: Builder, table: Known, indices: Flow, axis: int) -> Flow:
    weight = builder.weight("embeddings", table, np.moveaxis(table.array, axis, 0))
    (plain,) = substitute([indices.value], builder.untruncated)
    if all(
        v.op in ("parameter", "reshape", "slice", "transpose", "concatenate") for v in topological([plain])
    ):
        value = composites.embedding(weight, plain)
    else:
        places = ops.where(indices.value < 0, indices.value + weight.shape[0], indices.value)
        # `take` holds an index to the table, which would pass off the nearest entry as the answer.
        fault = ops.where((places >= 0) & (places < weight.shape[0]), 0, math.nan)
        value = views.take(weight, places, 0) + fault[(..., *[None] * (weight.ndim - 1))]
    own = [(place,) for place in range(len(plain.shape), len(value.shape))]
    return Flow(value, (*own[:axis], *indices.groups, *own[axis:]), indices.batch, table.kind)


@operator("Expand", ANY_KIND, folds=True)
def expand(builder: Builder, x: Tensor, shape: Tensor) -> Tensor:
    return expanded(builder, x, lengths_of(shape, "shape"))


@operator("Tile", ANY_KIND, folds=True)
def tile(builder: Builder, x: Tensor, repeats: Tensor) -> Tensor:
    for axis, (length, count) in enumerate(zip(x.shape, lengths_of(repeats, "repeats"), strict=True)):
        if count != 1:
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            copies = expanded(builder, unsqueezed(x, [axis]), [*before, count, length, *after])
            x = copies.reshaped([*before, product([count, length]), *after])
    return x


@operator("Pad", ANY_KIND)
def pad(
    builder: Builder,
    data: Tensor,
    pads: Numbers,
    value: Tensor | float = 0.0,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Flow:
    x, widths = flowing(data), integers(pads, "pads")
    chosen = range(len(x.shape)) if axes is None else axes_of(axes, len(x.shape))
    fill = value if isinstance(value, float) else float(known(value, "value").array.item())
    for axis, before, after in zip(chosen, widths[: len(chosen)], widths[len(chosen) :], strict=True):
        if min(before, after) < 0:
            x = x.sliced(axis, (max(-before, 0), min(after, 0) or None, 1))
        before, after = max(before, 0), max(after, 0)
        if not before + after:
            continue
        x, (place,) = x.along([axis])
        if mode != "constant":
            if before + after > _MOST_PIECES:
                raise AdamasError(f"its {mode} padding is past the limit of {_MOST_PIECES:,}.")
            builder.spend([int(x.shape[axis])])
            x = picked(x, axis, np.pad(np.arange(int(x.shape[axis])), (before, after), mode).tolist())
        elif fill:
            is_inside = views.padded(ops.where(x.value < 0, 1, 1), place, before, after) > 0
            x = x.holding(ops.where(is_inside, views.padded(x.value, place, before, after), fill))
        else:
            x = x.holding(views.padded(x.value, place, before, after))
    return x


@operator("DepthToSpace", ANY_KIND)
def depth_to_space(_: Builder, x: Flow, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Flow:
    (rows, channels, height, width), block = x.shape, [blocksize, blocksize]
    depth = int(channels) // blocksize**2
    if mode == "DCR":
        x = x.reshaped([rows, *block, depth, height, width]).transposed([0, 3, 4, 1, 5, 2])
    else:
        x = x.reshaped([rows, depth, *block, height, width]).transposed([0, 1, 4, 2, 5, 3])
    return x.reshaped([rows, depth, height * blocksize, width * blocksize])


@operator("SpaceToDepth", ANY_KIND)
def space_to_depth(_: Builder, x: Flow, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Flow:
    rows, channels = x.shape[:2]
    height, width = (int(length) // blocksize for length in x.shape[2:])
    x = x.reshaped([rows, channels, height, blocksize, width, blocksize])
    x = x.transposed([0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return x.reshaped([rows, channels * blocksize**2, height, width])
