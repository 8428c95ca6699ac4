"""The loops of a CPU's elementwise kernels, and the shapes of vector that suit an epilogue."""

from collections.abc import Iterator

from adamas.compiler.fusion import COSTLY
from adamas.compiler.target import Placement
from adamas.graph.value import Value
from adamas.graph.walk import topological
from adamas.kernels import maps
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.index import Index


def elementwise(f: CpuFrame) -> None:
    """Emit a kernel that has no anchor."""
    first = f.kernel.stores[0][1]
    if f.kernel.placement is Placement.BATCH:
        maps.elementwise(f)
    elif first.size < f.chip.lanes < f.kernel.rows and may_span_rows(f):
        for at, lanes in across_rows(f, f.rows * first.size):
            f.fused.finish(at, lanes)
    else:
        run = f.fused.longest_run()
        for outer in f.range(f.count(first, first.size // run)):
            for at, lanes in f.vectors(run, vector_width(f)):
                f.fused.finish(outer * run + at, lanes)


def vector_width(f: CpuFrame, panel: int = 0) -> int:
    """Return the lanes to compute at once, which divide `panel`.

    The steps of a costly function wait for one another, so two vectors go through it together.
    """
    return 2 * f.chip.lanes if is_costly(f) and panel % (2 * f.chip.lanes) == 0 else f.chip.lanes


def is_costly(f: CpuFrame) -> bool:
    return any(value.op in COSTLY for value in _computed(f))


def may_span_rows(f: CpuFrame) -> bool:
    """Return whether a vector may hold several rows. In a time loop, a sequence's rows lie far apart."""
    fills_slots = all(slot.size == value.size for slot, value in f.kernel.stores)
    return fills_slots and not any(value.op == "at_time" for value in _computed(f))


def across_rows(f: CpuFrame, elements: Index) -> Iterator[tuple[Index, int]]:
    """Yield whole vectors of so many elements, wherever their rows end, and then each element left over."""
    vectors, rest = divmod(elements, f.chip.lanes)
    for vector in f.range(vectors):
        yield vector * f.chip.lanes, f.chip.lanes
    for at in f.range(rest):
        yield vectors * f.chip.lanes + at, 1


def _computed(f: CpuFrame) -> list[Value]:
    return topological(value for _, value in f.kernel.stores)
