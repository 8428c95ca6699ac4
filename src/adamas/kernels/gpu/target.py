"""Cutting ops up to fill a GPU. Only shapes and the device's limits decide, so sums keep their order."""

import math
from dataclasses import dataclass

from adamas.compiler.fusion import REDUCTIONS
from adamas.compiler.target import Target
from adamas.graph.attention.nodes import FUSED
from adamas.graph.primitives import reshape
from adamas.graph.value import ROWS, Value
from adamas.kernels import stacks
from adamas.kernels.gpu import attention, transposed
from adamas.kernels.gpu.limits import Limits
from adamas.kernels.gpu.products import PRODUCTS
from adamas.kernels.gpu.tiles import depth_share
from adamas.kernels.index import ceil_div

_GROUPS_PER_UNIT = 4
_THREADS_PER_UNIT = 2048
_USUAL_TILE = 64
_MIN_SPLIT_DEPTH = 128
_LONGEST_CHAIN = 64  # The most that one thread should add up while others are idle.
_LONGEST_SUM = 256  # The most in any case, so that small terms do not meet a large total.
_WARP = 32


@dataclass(frozen=True)
class GpuTarget(Target):
    limits: Limits

    defers_writes = True
    fuses_attention = True

    def lower(self, value: Value, batch: int) -> Value:
        if transposed.has_phases(value):
            return transposed.by_phases(value, lambda conv: self._product(conv, batch))
        if value.op in PRODUCTS:
            return self._product(value, batch)
        if value.op in FUSED:
            return attention.lowered(value, lambda x: self._reduction("sum", x, 3, 4, batch))
        if value.op in REDUCTIONS:
            return self._reduction(
                value.op, value.inputs[0], value.attrs["start"], value.attrs["stop"], batch
            )
        return value

    def takes_epilogue(self, value: Value) -> bool:
        # Weights' gradients are stored, so that all the updates can be one launch.
        is_stored = not value.has_rows and value.op in (*PRODUCTS, "scatter_add")
        return not is_stored and value.op not in ("library", *attention.GENERATORS)

    def _product(self, value: Value, batch: int) -> Value:
        """Split a product by depth if it has too few tiles to fill the device, and add up its parts."""
        first, second = value.inputs
        columns = value.shape[-1]
        lines = value.size // columns
        if value.op in ("outer_sum", "conv_kernel_grad"):
            depth = second.size // columns
            max_depth = depth * (batch if second.has_rows else 1)
        elif value.op == "batched_matmul":
            depth = max_depth = stacks.lengths(value)[1]
        else:
            depth = max_depth = second.size // columns
        rows = lines * (batch if value.has_rows else 1)
        tiles = ceil_div(rows, _USUAL_TILE) * ceil_div(columns, _USUAL_TILE)
        splits = max(min(_GROUPS_PER_UNIT * self.limits.units // tiles, max_depth // _MIN_SPLIT_DEPTH), 1)
        splits = ceil_div(max_depth, depth_share(max_depth, splits))

        shape = (ROWS, lines, splits, columns) if value.has_rows else (lines, splits, columns)
        # The gradient of a convolution's input takes as much arithmetic as the convolution, padding aside.
        flops = 2 * (
            first.size * second.size // first.shape[-1]
            if value.op == "conv_input_grad"
            else value.size * depth
        )
        attrs = {**value.attrs, "result": value.shape, "splits": splits, "flops": flops}
        parts = Value(value.op, value.inputs, shape, "float32", **attrs)
        return reshape(self._reduction("sum", parts, len(shape) - 2, len(shape) - 1, batch), value.shape)

    def _reduction(self, op: str, x: Value, start: int, stop: int, batch: int) -> Value:
        """Split a long reduction with few results into rounds, each of which has enough threads."""
        while True:
            shape = [batch if n == ROWS else n for n in x.shape]
            length, after = math.prod(shape[start:stop]), math.prod(shape[stop:])
            if all(n == 1 for n in x.shape[start:stop]):
                return x
            wanted = _THREADS_PER_UNIT * self.limits.units * length // math.prod(shape)
            min_parts = max(_WARP // after, ceil_div(length, _LONGEST_SUM))
            parts = min(max(wanted, min_parts), length // 8) if length > _LONGEST_CHAIN else 1
            result = (*x.shape[:start], parts, *(1,) * (stop - start - 1), *x.shape[stop:])
            x = Value(op, (x,), result, x.dtype, start=start, stop=stop, parts=parts)
