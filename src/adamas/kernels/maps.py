"""The kernels that compute each element of their result, or each line of it, independently, on any device."""

import math

from adamas.graph.value import parameter
from adamas.kernels.frame import BaseFrame
from adamas.kernels.index import minimum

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
        result = f.variable(f.literal(0, f.anchor.dtype, lanes))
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
        result = f.variable(f.literal(0, f.anchor.dtype, lanes))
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
        total = f.variable(f.literal(0, f.anchor.dtype, lanes))
        for step in f.range(length):
            place = (outer * length + step) * after + inner
            total.set(total.get() + f.load(f.input(0, (0,))[place], lanes))
            f.fused.finish(place, lanes, total.get())


GENERATORS = {generator.__name__: generator for generator in (gather, concatenate, pad, cumsum)}
