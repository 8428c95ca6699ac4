"""The loops of a CPU's elementwise kernels."""

from adamas.compiler.target import Placement
from adamas.graph.value import ELEMENTWISE, Value
from adamas.graph.walk import topological
from adamas.kernels import maps
from adamas.kernels.cpu.frame import CpuFrame

_BLIND_TO_ROWS = ELEMENTWISE | {"parameter", "constant", "reshape"}


def elementwise(f: CpuFrame) -> None:
    """Emit a kernel that has no anchor."""
    first = f.kernel.stores[0][1]
    values = topological(value for _, value in f.kernel.stores)
    has_short_rows = first.size < f.chip.lanes < f.kernel.rows
    if f.kernel.placement is Placement.BATCH:
        maps.elementwise(f)
    elif has_short_rows and all(_may_span_rows(value, first.size) for value in (*values, *f.kernel.slots)):
        vectors, rest = divmod(f.rows * first.size, f.chip.lanes)
        for vector in f.range(vectors):
            f.fused.finish(vector * f.chip.lanes, f.chip.lanes)
        for at in f.range(rest):
            f.fused.finish(vectors * f.chip.lanes + at, 1)
    elif any(value.op in ("sigmoid", "tanh") for value in values):
        # A recurrent cell's gates wait for one another, so two vectors go through them together.
        run = f.fused.longest_run()
        for outer in f.range(f.count(first, first.size // run)):
            for at, lanes in f.vectors(run, 2 * f.chip.lanes):
                f.fused.finish(outer * run + at, lanes)
    else:
        maps.elementwise(f)


def _may_span_rows(value: Value, row_size: int) -> bool:
    """Return whether a vector can span rows of `value`. It cannot in a broadcast, a view or a history."""
    return value.op in _BLIND_TO_ROWS and value.size == (row_size if value.has_rows else 1)
