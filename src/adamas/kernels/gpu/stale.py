"""Zeroing the rows past the end of a short batch, for a library routine that sums over a full one."""

from collections.abc import Sequence

from adamas.kernels.gpu.frame import Grid
from adamas.kernels.gpu.limits import Limits
from adamas.kernels.language import Place


def clear_stale_rows(limits: Limits, batch: int, row_sizes: Sequence[int]) -> Grid:
    """Return a kernel with a float32 buffer for each size.

    Its grid is small, since it usually has no work.
    """
    k = Grid(limits, batch)
    (group,) = k.groups(limits.units)
    thread, threads = group * k.thread_count + k.threads(k.thread_count), limits.units * k.thread_count
    for size in row_sizes:
        buffer, first = k.buffer("float32"), k.rows * size + thread
        for turn in k.range((batch * size - first + threads - 1) // threads):
            k.store(Place(buffer, first + turn * threads), k.literal(0))
    return k
