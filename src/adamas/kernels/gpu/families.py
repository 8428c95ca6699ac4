"""The generator of each op that a GPU has a kernel for."""

import math
from collections.abc import Callable

from adamas.compiler.plan import Kernel
from adamas.kernels import grouped, indexing, maps, pooling, resample, sorting
from adamas.kernels.functions import REDUCERS, reducer
from adamas.kernels.gpu import attention
from adamas.kernels.gpu.frame import GpuFrame
from adamas.kernels.gpu.limits import Limits
from adamas.kernels.gpu.products import PRODUCTS
from adamas.kernels.gpu.scatter import scatter_add
from adamas.kernels.gpu.tiles import Tile, matrix_count, multiply, ranked_tiles

_GENERATORS: dict[str, Callable[[GpuFrame], None]] = {
    "scatter_add": scatter_add,
    **attention.GENERATORS,
    **grouped.GENERATORS,
    **indexing.GENERATORS,
    **maps.GENERATORS,
    **pooling.GENERATORS,
    **resample.GENERATORS,
    **sorting.GENERATORS,
}


def tile_choices(kernel: Kernel, limits: Limits) -> list[Tile]:
    """Return the tiles that the kernel could have, likeliest first. There are none unless it is a product."""
    if kernel.anchor is None or kernel.anchor.op not in PRODUCTS:
        return []
    f = GpuFrame(kernel, limits)
    left, right, _ = PRODUCTS[kernel.anchor.op](f)
    products = matrix_count(f).high * kernel.anchor.attrs["splits"]
    return ranked_tiles(limits, left.extent.high, right.extent.high, products)


def generate(kernel: Kernel, limits: Limits, tile: Tile | None) -> GpuFrame:
    """Return the statements of `kernel`. A product needs one of its `tile_choices`."""
    f = GpuFrame(kernel, limits)
    if kernel.anchor is None:
        maps.elementwise(f)
    elif tile is not None:
        multiply(f, tile, *PRODUCTS[kernel.anchor.op](f))
    elif kernel.anchor.op in REDUCERS:
        _reduce(f)
    else:
        _GENERATORS[kernel.anchor.op](f)
    return f


def _reduce(f: GpuFrame) -> None:
    """Reduce (before, reduced, after) to (before, parts, after). Part `p` takes every `parts`-th from `p` on.

    Neighbouring threads then read neighbouring memory, whichever axis is reduced, and need no barrier.
    """
    source, attrs = f.anchor.inputs[0], f.anchor.attrs
    start, stop, parts = attrs["start"], attrs["stop"], attrs.get("parts", 1)
    length, after = abs(math.prod(source.shape[start:stop])), math.prod(source.shape[stop:])
    count = f.count(source, length) if start == 0 else length
    combine, identity = reducer(f.anchor.op, source.dtype)
    for at, lanes in f.elements(f.anchor, math.gcd(after, f.fused.longest_run())):
        before, part, inner = at.digits(
            (f.count(f.anchor, f.anchor.size // (parts * after)).high, parts, after)
        )
        total = f.variable(f.literal(identity, source.dtype, lanes))
        for step in f.range((count - part + parts - 1) // parts):
            element = (before * length + step * parts + part) * after + inner
            total.set(combine(total.get(), f.fused.read(source, element, lanes)))
        f.fused.finish(at, lanes, total.get())
