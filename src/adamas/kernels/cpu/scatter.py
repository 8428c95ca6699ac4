"""Adding rows into a table. Each task owns a range of the table, and reads all the indices in order."""

from adamas.kernels.cpu.chip import part
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.index import Index, ceil_div
from adamas.kernels.indexing import clamped

_MAX_TASKS = 128
_TASKS_FOR_TOUCHED = 4


def scatter_add(f: CpuFrame) -> None:
    indices, length = f.anchor.inputs[0], f.anchor.shape[0]
    width, touched_only = f.anchor.size // length, f.anchor.attrs["touched_only"]
    in_cache = max(f.chip.l2_bytes // 8 // (4 * width), ceil_div(length, _MAX_TASKS))
    entries_per_task = min(ceil_div(length, _TASKS_FOR_TOUCHED) if touched_only else in_cache, length)
    (task,) = f.tasks(ceil_div(length, entries_per_task))
    first = task * entries_per_task
    sums, offset = (
        (f.output((0, width)), first) if touched_only else (f.scratch(entries_per_task, width), Index(0))
    )

    def clear(entry: Index) -> None:
        for at, lanes in f.vectors(width):
            f.store(sums[offset + entry, at], f.literal(0, lanes=lanes))

    def each_index(*, adding: bool) -> None:
        for number in f.range(f.count(indices, indices.size)):
            entry = clamped(f, f.input(0, (0,))[number], length) - first
            with f.inside((entry, entries_per_task)):
                if not adding:
                    clear(entry)
                for at, lanes in f.vectors(width) if adding else ():
                    f.add_to(sums[offset + entry, at], f.load(f.input(1, (0, width))[number, at], lanes))

    if touched_only:
        each_index(adding=False)
        each_index(adding=True)
        return
    for entry in f.range(entries_per_task):
        clear(entry)
    each_index(adding=True)
    for entry in f.range(part(length, first, entries_per_task)):
        for at, lanes in f.vectors(width):
            f.fused.finish((first + entry) * width + at, lanes, f.load(sums[entry, at], lanes))
