"""Elementwise kernels, whose ops may form long chains."""

from adamas.compiler.target import Placement
from adamas.graph.walk import topological
from adamas.kernels import maps
from adamas.kernels.cpu.frame import Frame


def elementwise(f: Frame) -> None:
    """A recurrent cell's gates wait for one another, so two vectors go through them together."""
    stored, run = [value for _, value in f.kernel.stores], f.fused.longest_run()
    has_gates = any(value.op in ("sigmoid", "tanh") for value in topological(stored))
    if f.kernel.placement is Placement.BATCH or not has_gates:
        maps.elementwise(f)
        return
    for outer in f.range(f.count(stored[0], stored[0].size // run)):
        for at, lanes in f.vectors(run, 2 * f.chip.lanes):
            f.fused.finish(outer * run + at, lanes)
