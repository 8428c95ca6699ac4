"""The kernels that read or write at indices, on any device. Every index is clamped before it is used."""

import math
from collections.abc import Sequence
from itertools import groupby

from adamas.graph import views
from adamas.graph.indexing import visited_shape
from adamas.graph.value import Shape, parameter
from adamas.kernels.frame import BaseFrame
from adamas.kernels.functions import REDUCERS
from adamas.kernels.index import Index
from adamas.kernels.language import Expr, Place, View


def clamped(f: BaseFrame, place: Place, length: int) -> Index:
    """Load an index, and clamp it to a table of this length. NaN counts as 0."""
    index = f.load(place)
    within = f.select(index > 0, f.select(index < length, index, length - 1), 0)
    return f.index(f.convert(within, "int32"), 0, length - 1)


def _merged(axis: int, *shapes: Shape) -> tuple[int, list[Shape]]:
    """Merge the neighbours, other than `axis`, that are broadcast alike. Returns the new axis and shapes."""
    axes = [a for a in range(len(shapes[0])) if a == axis or any(shape[a] != 1 for shape in shapes)]
    runs = [list(run) for _, run in groupby(axes, lambda a: (a == axis, *(s[a] == 1 for s in shapes)))]
    return runs.index([axis]), [tuple(math.prod(s[a] for a in run) for run in runs) for s in shapes]


def _replaced(digits: Sequence[Index], axis: int, digit: Index) -> list[Index]:
    return [*digits[:axis], digit, *digits[axis + 1 :]]


def take(f: BaseFrame) -> None:
    (source, indices), axis = f.anchor.inputs, f.anchor.attrs["axis"]
    if axis:
        shapes = [f.anchor.shape, source.shape, views.aligned(indices.shape, source.ndim, axis)]
    else:
        count, width = math.prod(indices.shape), source.size // source.shape[0]
        shapes = [(count, width), (source.shape[0], width), (count, 1)]
    axis, (shape, source_shape, index_shape) = _merged(axis, *shapes)
    table, places = (View.broadcast(f.input(n).buffer, s) for n, s in enumerate((source_shape, index_shape)))

    def read(at: Index, lanes: int) -> Expr:
        digits = at.digits(shape)
        index = clamped(f, places[*digits], source_shape[axis])
        return f.load(table[*_replaced(digits, axis, index)], lanes)

    # The elements of a vector are neighbours in the source only if they share their index.
    is_contiguous = axis < len(shape) - 1 and index_shape[-1] == 1
    for at, lanes in f.elements(f.anchor, math.gcd(shape[-1], f.fused.longest_run())):
        if is_contiguous or lanes == 1:
            f.fused.finish(at, lanes, read(at, lanes))
        else:
            f.fused.finish(at, lanes, f.vector([read(at + lane, 1) for lane in range(lanes)]))


def scatter(f: BaseFrame) -> None:
    """Each worker owns some lines along the axis, and applies their updates in order. So none can race."""
    anchor, combine = f.anchor, REDUCERS[f.anchor.attrs["reduction"]][0]
    operands = [(1,) * (anchor.ndim - x.ndim) + x.shape for x in anchor.inputs]
    axis, (shape, visited, start, indices, updates) = _merged(
        anchor.attrs["axis"], anchor.shape, visited_shape(anchor), *operands
    )
    lines = (*shape[:axis], 1, *shape[axis + 1 :])
    reduced = [a for a, length in enumerate(lines) if length == 1]
    counts = [visited[a] if visited[a] > 0 else f.rows * -visited[a] for a in reduced]
    cost = shape[axis] + math.prod(Index.of(count).high for count in counts)
    result = View.broadcast(f.output().buffer, shape)

    def read(number: int, own: Shape, digits: Sequence[Index], lanes: int) -> Expr:
        place = View.broadcast(f.input(number).buffer, own)[*digits]
        return f.widen(f.load(place, 1 if own[-1] == 1 else lanes), lanes)

    every_line = [1 if a == anchor.attrs["axis"] else length for a, length in enumerate(anchor.shape)]
    run = lines[-1] if indices[-1] == 1 else 1
    for at, lanes in f.elements(parameter("lines", tuple(every_line)), run, cost):
        digits = at.digits(lines)
        for step in f.range(shape[axis]):
            here = _replaced(digits, axis, step)
            f.store(result[*here], read(0, start, here, lanes))
        for steps in f.grid(*counts):
            moving = dict(zip(reduced, steps, strict=True))
            here = [moving.get(a, digit) for a, digit in enumerate(digits)]
            index = clamped(f, View.broadcast(f.input(1).buffer, indices)[*here], shape[axis])
            place = result[*_replaced(digits, axis, index)]
            f.store(place, combine(f.load(place, lanes), read(2, updates, here, lanes)))


def put(f: BaseFrame) -> None:
    """Store only the entries that the indices name. Threads that meet at one entry store the same bits."""
    rows, length = f.anchor.inputs[1], f.anchor.shape[0]
    width = f.anchor.size // length
    for at, lanes in f.elements(rows, width):
        number, inner = divmod(at, width)
        index = clamped(f, f.input(0, (0,))[number], length)
        f.fused.finish(index * width + inner, lanes, f.load(f.input(1, (0,))[at], lanes))


GENERATORS = {generator.__name__: generator for generator in (take, scatter, put)}
