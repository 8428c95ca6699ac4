"""The CPU's sums and maxima."""

import math

from adamas.compiler.target import Placement
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.functions import reducer
from adamas.kernels.index import Index
from adamas.kernels.language import Expr

_SUM_VECTORS = 4  # Independent sums, to hide the latency of an addition.
_CHAIN = 128  # A longer sum goes in pieces, so that small terms do not meet a large total.


def reduce(f: CpuFrame) -> None:
    """Reduce an input seen as (before, reduced, after). Vectors lie along `after`, unless that is 1."""
    source = f.anchor.inputs[0]
    start, stop = f.anchor.attrs["start"], f.anchor.attrs["stop"]
    length, after = abs(math.prod(source.shape[start:stop])), math.prod(source.shape[stop:])
    combine, identity = reducer(f.anchor.op, source.dtype)

    def down_columns(first: Index, count: Index, stride: int, lanes: int) -> Expr:
        total = f.variable(f.literal(identity, source.dtype, lanes))
        if count.high > 2 * _CHAIN:
            for start, terms in f.blocks(count, _piece_length(count.high)):
                total.set(combine(total.get(), down_columns(first + start * stride, terms, stride, lanes)))
            return total.get()
        for step in f.range(count):
            total.set(combine(total.get(), f.fused.read(source, first + step * stride, lanes)))
        return total.get()

    def along_row(first: Index, lanes: int = f.chip.lanes) -> Expr:
        vectors, rest = divmod(length, lanes)
        parts = [down_columns(first, Index(vectors), lanes, lanes)] if vectors else []
        parts += [f.fused.read(source, first + vectors * lanes, rest)] if rest else []
        whole, *others = (f.fold(part, combine) for part in parts)
        return combine(whole, *others) if others else whole

    if f.kernel.placement is Placement.BLOCK_SUM:
        sums = f.output((after,))
        if after == 1 and "fixed_rows" in f.anchor.attrs:
            # An array may have far more rows than a batch, so the chunk's total gets one term a block.
            total = f.variable(f.literal(0))
            if length < f.chip.lanes:  # Vectors span the rows.
                vectors, rest = divmod(f.rows * length, f.chip.lanes)
                total.set(f.fold(down_columns(Index(0), vectors, f.chip.lanes, f.chip.lanes), combine))
                total.set(total.get() + down_columns(vectors * f.chip.lanes, rest, 1, 1))
            else:
                for row in f.range(f.rows):
                    total.set(total.get() + along_row(row * length, _SUM_VECTORS * f.chip.lanes))
            f.add_to(sums[0], total.get())
        elif after == 1:
            for row in f.range(f.rows):
                f.add_to(sums[0], along_row(row * length))
        else:
            for at, lanes in f.vectors(after, _SUM_VECTORS * f.chip.lanes):
                # LLVM would keep a long vector of an odd length as single numbers.
                piece = lanes if lanes.bit_count() == 1 else f.chip.lanes
                for offset in range(0, lanes, piece):
                    width = min(piece, lanes - offset)
                    f.add_to(sums[at + offset], down_columns(at + offset, f.rows * length, after, width))
        return

    for at, lanes in f.elements(f.anchor, math.gcd(after, f.fused.longest_run()), cost=min(length, 64)):
        before, inner = divmod(at, after)
        first = before * (length * after) + inner
        f.fused.finish(
            at, lanes, along_row(first) if after == 1 else down_columns(first, Index(length), after, lanes)
        )


def _piece_length(count: int) -> int:
    """Return the least power of `_CHAIN` that cuts `count` terms into few enough pieces."""
    return _CHAIN * _piece_length(count // _CHAIN) if count > 2 * _CHAIN**2 else _CHAIN
