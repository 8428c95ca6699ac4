"""The kernels that a GPU's step adds to those of its plan, so that every step is the same commands.

The host leaves a *record* of inputs for each step in a ring on the device. `feed` copies the next record to
the place that the step's kernels read, and `drain` copies their outputs to the same slot of another ring.
The slot is counted on the device, so nothing comes from the host between steps.
"""

from collections.abc import Sequence
from enum import IntEnum

from adamas.kernels.gpu.frame import VECTOR, Grid
from adamas.kernels.gpu.limits import Limits
from adamas.kernels.index import Index
from adamas.kernels.language import Place, View

UNIT_BYTES = 4 * VECTOR
"""Each thread copies this much."""
_MAX_UNITS = 2**31 - 1


class Control(IntEnum):
    """The control buffer's int32 fields. One kernel reads each slot, and the other writes it."""

    FEED_SLOT = 0
    DRAIN_SLOT = 1
    SLOTS = 2
    INPUT_UNITS = 3
    OUTPUT_UNITS = 4


def transfer(limits: Limits, *, feeding: bool) -> Grid:
    """Return `feed` or `drain`. Its buffers are (control, ring, record), with a thread for each unit."""
    k = Grid(limits, 1)
    control, ring, record = View(k.buffer("int32"), (1,)), k.buffer("uint32"), k.buffer("uint32")
    slot = k.load(control[Control.FEED_SLOT if feeding else Control.DRAIN_SLOT])
    units = k.load(control[Control.INPUT_UNITS if feeding else Control.OUTPUT_UNITS])
    first = k.index(k.convert(slot, "int64") * k.convert(units, "int64"), 0, 2**60)
    for unit in k.each(k.index(units, 0, _MAX_UNITS)):
        in_ring, in_record = Place(ring, (first + unit) * VECTOR), Place(record, unit * VECTOR)
        source, destination = (in_ring, in_record) if feeding else (in_record, in_ring)
        k.store(destination, k.load(source, VECTOR))
        with k.inside((unit, Index(1))):
            if feeding:
                k.store(control[Control.DRAIN_SLOT], slot)
            else:
                k.store(
                    control[Control.FEED_SLOT],
                    k.select(slot + 1 < k.load(control[Control.SLOTS]), slot + 1, 0),
                )
    return k


def clear_stale_rows(limits: Limits, batch: int, row_sizes: Sequence[int]) -> Grid:
    """Return a kernel that zeroes the rows past a short batch's end, for a library's sum over a full one.

    It has a float32 buffer for each size. Its grid is small, since it usually has no work.
    """
    k = Grid(limits, batch)
    (group,) = k.groups(limits.units)
    thread, threads = group * k.thread_count + k.threads(k.thread_count), limits.units * k.thread_count
    for size in row_sizes:
        buffer, first = k.buffer("float32"), k.rows * size + thread
        for turn in k.range((batch * size - first + threads - 1) // threads):
            k.store(Place(buffer, first + turn * threads), k.literal(0))
    return k
