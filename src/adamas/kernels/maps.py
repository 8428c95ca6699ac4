"""The kernels that compute each element of their result, or each line of it, independently, on any device."""

import math

from adamas.graph.value import parameter
from adamas.kernels.frame import BaseFrame
from adamas.kernels.index import Index, minimum
from adamas.kernels.language import Place

_SHORT_ROW = 256  # Along a longer one, a CPU fetches ahead by itself.
_ROWS_AHEAD = 16


def elementwise(f: BaseFrame) -> None:
    for at, lanes in f.elements(f.kernel.stores[0][1], f.fused.longest_run()):
        f.fused.finish(at, lanes)


def gather(f: BaseFrame) -> None:
    size = f.anchor.size
    table, indices = f.input(0, (0, size)), f.input(1)
    for at, lanes in f.elements(f.anchor, f.fused.longest_run()):
        row, element = divmod(at, size)
        if f.fused.prefetches and size <= _SHORT_ROW:
            later = f.index(f.load(indices[minimum(row + _ROWS_AHEAD, f.rows - 1)]))
            f.do("prefetch", table[later, element])
        f.fused.finish(at, lanes, f.load(table[f.index(f.load(indices[row])), element], lanes))


def clamped(f: BaseFrame, place: Place, length: int) -> Index:
    """Load an index, and clamp it to a table of this length. NaN counts as 0."""
    index = f.load(place)
    within = f.select(index > 0, f.select(index < length, index, length - 1), 0)
    return f.index(f.convert(within, "int32"), 0, length - 1)


def take(f: BaseFrame) -> None:
    (source, indices), axis = f.anchor.inputs, f.anchor.attrs["axis"]
    before, after = math.prod(source.shape[1:axis]), math.prod(source.shape[axis + 1 :])
    length = source.shape[axis]
    for at, lanes in f.elements(f.anchor, math.gcd(after, f.fused.longest_run())):
        row, outer, number, inner = at.digits((f.rows.high, before, indices.size, after))
        index = clamped(f, f.input(1, (0, indices.size))[row, number], length)
        place = f.input(0, (0, before, length, after))[row if source.has_rows else 0, outer, index, inner]
        f.fused.finish(at, lanes, f.load(place, lanes))


def put(f: BaseFrame) -> None:
    """Store only the entries that the indices name. Threads that meet at one entry store the same bits."""
    rows, length = f.anchor.inputs[1], f.anchor.shape[0]
    width = f.anchor.size // length
    for at, lanes in f.elements(rows, width):
        number, inner = divmod(at, width)
        index = clamped(f, f.input(0, (0,))[number], length)
        f.fused.finish(index * width + inner, lanes, f.load(f.input(1, (0,))[at], lanes))


def concatenate(f: BaseFrame) -> None:
    parts = f.anchor.inputs
    widths = [math.prod(part.shape[f.anchor.attrs["axis"] :]) for part in parts]
    run = math.gcd(*widths, f.fused.longest_run(*parts))
    if len(set(widths)) == 1:  # Parts that are computed side by side share what they have in common.
        for at, lanes in f.elements(parts[0], run):
            outer, inner = divmod(at, widths[0])
            for number, computed in enumerate(f.fused.read_all(parts, at, lanes)):
                f.fused.finish(outer * sum(widths) + number * widths[0] + inner, lanes, computed)
        return
    for at, lanes in f.elements(f.anchor, run):
        outer, inner = divmod(at, sum(widths))
        result = f.variable(f.literal(0, lanes=lanes))
        for number, (part, width) in enumerate(zip(parts, widths, strict=True)):
            runs_into_part = inner // run - sum(widths[:number]) // run
            with f.inside((runs_into_part, width // run)):
                place = outer * width + runs_into_part.known(0, width // run - 1) * run + inner % run
                result.set(f.fused.read(part, place, lanes))
        f.fused.finish(at, lanes, result.get())


def pad(f: BaseFrame) -> None:
    attrs, shape = f.anchor.attrs, f.anchor.shape
    axis, step = attrs["axis"], attrs["step"]
    length, after = f.anchor.inputs[0].shape[axis], math.prod(shape[axis + 1 :])
    together = math.gcd(attrs["before"], length, attrs["after"]) if step == 1 else 1
    for at, lanes in f.elements(f.anchor, math.gcd(together * after, f.fused.longest_run())):
        outer, place, inner = at.digits((0, shape[axis], after))
        place = place - attrs["before"]
        result = f.variable(f.literal(0, lanes=lanes))
        with f.inside((place, (length - 1) * step + 1), (place % step, 1)):
            result.set(f.load(f.input(0, (0, length, after))[outer, place // step, inner], lanes))
        f.fused.finish(at, lanes, result.get())


def cumsum(f: BaseFrame) -> None:
    """Each worker takes some neighbouring lines along the axis, and runs down them with their totals."""
    shape, axis = f.anchor.shape, f.anchor.attrs["axis"]
    length, after = shape[axis], math.prod(shape[axis + 1 :])
    lines = parameter("lines", (*shape[:axis], *shape[axis + 1 :]))
    for at, lanes in f.elements(lines, math.gcd(after, f.fused.longest_run())):
        outer, inner = divmod(at, after)
        total = f.variable(f.literal(0, lanes=lanes))
        for step in f.range(length):
            place = (outer * length + step) * after + inner
            total.set(total.get() + f.load(f.input(0, (0,))[place], lanes))
            f.fused.finish(place, lanes, total.get())


GENERATORS = {generator.__name__: generator for generator in (gather, take, put, concatenate, pad, cumsum)}
