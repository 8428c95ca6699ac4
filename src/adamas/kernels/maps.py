"""Kernels that compute each element of their result on its own, on any device."""

from adamas.kernels.frame import BaseFrame


def elementwise(f: BaseFrame) -> None:
    for at, lanes in f.elements(f.kernel.stores[0][1], f.fused.longest_run()):
        f.fused.finish(at, lanes)


def gather(f: BaseFrame) -> None:
    size = f.anchor.size
    table, indices = f.input(0, (0, size)), f.input(1)
    for at, lanes in f.elements(f.anchor, f.fused.longest_run()):
        row, element = divmod(at, size)
        f.fused.finish(at, lanes, f.load(table[f.index(f.load(indices[row])), element], lanes))
