"""Adding rows into a table, with no atomics.

A thread owns one vector of every so-many-th entry of the table, and goes through all the indices in order.
"""

from collections.abc import Iterator

from adamas.kernels.gpu.frame import GpuFrame, lanes_for
from adamas.kernels.index import Index
from adamas.kernels.indexing import clamped

_THREADS_PER_UNIT = 512


def scatter_add(f: GpuFrame) -> None:
    indices, length = f.anchor.inputs[0], f.anchor.shape[0]
    width = f.anchor.size // length
    lanes = lanes_for(width)
    owners = min(max(f.limits.units * _THREADS_PER_UNIT * lanes // width, 1), length)
    owners = 1 << owners.bit_length() - 1  # So that finding an entry's owner takes no division.
    sums, rows = f.output((0, width)), f.input(1, (0, width))

    for thread in f.each(Index(owners * width // lanes)):
        owner, column = divmod(thread * lanes, width)

        def own_indices() -> Iterator[tuple[Index, Index]]:
            for number in f.range(f.count(indices, indices.size)):
                entry = clamped(f, f.input(0, (0,))[number], length)
                with f.inside((entry % owners - owner, 1)):
                    yield number, entry

        if f.anchor.attrs["touched_only"]:
            cleared = (entry for _, entry in own_indices())
        else:
            cleared = (n * owners + owner for n in f.range((length - owner + owners - 1) // owners))
        for entry in cleared:
            f.store(sums[entry, column], f.literal(0, lanes=lanes))

        # The entry in hand stays in registers, since padding names the same one thousands of times.
        current = f.variable(f.number(owner, "int32"))
        total = f.variable(f.load(sums[owner, column], lanes))
        for number, entry in own_indices():
            with f.when(f.apply("not_equal", current.get(), f.number(entry, "int32"))):
                f.store(sums[f.index(current.get(), 0, length - 1), column], total.get())
                current.set(f.number(entry, "int32"))
                total.set(f.load(sums[entry, column], lanes))
            total.set(total.get() + f.load(rows[number, column], lanes))
        f.store(sums[f.index(current.get(), 0, length - 1), column], total.get())
