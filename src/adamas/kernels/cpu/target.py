"""Choosing the CPU kernel for each op, and how rows are divided. Only shapes and the chip decide."""

import math
from dataclasses import dataclass, replace
from typing import Self

from adamas.compiler.plan import size_in_bytes
from adamas.compiler.target import LoopCost, Placement, Target
from adamas.graph import primitives
from adamas.graph.attention.nodes import FUSED
from adamas.graph.primitives import reshape
from adamas.graph.spatial.windows import Window
from adamas.graph.value import ROWS, Shape, Value
from adamas.kernels.cpu import dense
from adamas.kernels.cpu.attention import lowering as attention
from adamas.kernels.cpu.chip import Chip
from adamas.kernels.cpu.convolution import pooled, winograd
from adamas.kernels.cpu.frame import TASK_ELEMENTS
from adamas.kernels.cpu.matmul import block_shape
from adamas.kernels.cpu.tiles import Packed
from adamas.kernels.index import ceil_div, round_up

_POINT = Window((1, 1))
_SUMS_OF_BLOCKS = frozenset(
    {"small_outer_sum", "direct_kernel_grad", "pooled_kernel_grad", "winograd_kernel_grad"}
)

WORK_TO_SHARE = 300_000
"""The least work that is worth handing to another core."""
_CHUNKS_PER_THREAD = 4
_WORK_PER_SUM_BYTE = 250  # Keeps zeroing and adding up a chunk's partial sums to a few percent of its work.
_MIN_SPLIT_DEPTH = 512
_LINES_FOR_A_MATRIX = 32  # Enough to repay reading a matrix that is not in cache.
_FLOPS_FOR_A_STAGE = 4_000_000
_LARGE_BATCH = 512  # With so many rows, keeping them in cache matters more than keeping the matrix there.
_BLOCK_ROWS, _BLOCK_BYTES = 96, 16 << 10
_ROWS_OVER_TIME = 16  # Enough to pay for reading a recurrent kernel at every time.


@dataclass(frozen=True)
class CpuTarget(Target):
    chip: Chip
    threads: int
    guard_bytes: int = 0
    few_rows: bool = False
    """Whether to prepare for batches of a few rows, or of one, as inference often has."""
    keeps_nan: bool = False
    """Whether zero times NaN or infinity must give NaN, which limits the zeros that products may skip."""
    expects_zeros: bool = True
    """Whether activations may be half zeros, which only a product over the whole batch gains from."""
    is_transformer: bool = False

    takes_any_offset = True
    fuses_attention = True

    def for_transformer(self) -> Self:
        return replace(self, is_transformer=True)

    def for_fixed_shapes(self, *, keeps_nan: bool, expects_zeros: bool) -> Self:
        return replace(self, keeps_nan=keeps_nan, expects_zeros=expects_zeros)

    def prefers_rows(self, rows: int, row_size: int) -> bool:
        # A row is never shared among threads, so a few long rows would leave threads idle.
        return rows >= _CHUNKS_PER_THREAD * self.threads or (rows > 1 and row_size <= TASK_ELEMENTS)

    def lower(self, value: Value, batch: int) -> Value:
        if value.op in FUSED:
            return attention.lowered(value, batch, self.chip, self.threads, few_rows=self.few_rows)
        if value.op == "matmul" and self._shares_one_row(value):
            return self._small_product(value, threads=self.threads)
        if value.op in ("matmul", "outer_sum"):
            is_small = self._is_small(value, batch)
            return self._small_product(value) if is_small else self._large_product(value, batch)
        if value.op == "batched_matmul":
            threads = 1 if value.has_rows else ceil_div(self.threads, math.prod(value.shape[:-2]))
            block = block_shape(self.chip, value.shape[-2], value.shape[-1], threads)
            attrs = {**value.attrs, "block": block, "splits": 1, "skips_zeros": False}
            return Value(value.op, value.inputs, value.shape, "float32", **attrs)
        if value.op in ("conv", "conv_input_grad", "conv_kernel_grad"):
            return self._convolution(value)
        if value.op == "sum" and value.inputs[0].op == "max_pool_grad" and value.shape[:3] == (1, 1, 1):
            return value.with_inputs(value.inputs[0].inputs[:1])  # Unpooling only adds zeros.
        return value

    def lower_in_loop(self, value: Value, batch: int) -> Value:
        """Use the small product however large the matrix, so that workers never meet between times."""
        return self._small_product(value) if value.op == "matmul" else self.lower(value, batch)

    def placement(self, value: Value) -> Placement:
        if value.attrs.get("is_shared"):
            return Placement.BATCH
        if value.op in _SUMS_OF_BLOCKS or (
            value.op == "sum" and value.inputs[0].has_rows and not value.has_rows
        ):
            return Placement.BLOCK_SUM
        has_tasks = value.op == "matmul" or "threads" in value.attrs
        return Placement.BLOCK if value.has_rows and not has_tasks else Placement.BATCH

    def takes_epilogue(self, value: Value) -> bool:
        if value.op in ("attention_forward", "attention_backward"):
            return False
        return value.op != "pack" and self.placement(value) is not Placement.BLOCK_SUM

    def split_rows(self, batch: int, cost: LoopCost) -> tuple[int, int]:
        work = batch * cost.work
        chunks = min(self.threads, work // WORK_TO_SHARE) or 1
        if chunks == self.threads > 1:
            # More chunks than threads let the others make up for a thread that is held up.
            from_memory = max(cost.sum_bytes - self.chip.l2_bytes, 0)  # These bytes cost twice as much.
            least = max(_WORK_PER_SUM_BYTE * (cost.sum_bytes + from_memory), 8 * WORK_TO_SHARE)
            affordable = work // least // self.threads
            chunks *= min(max(affordable, 1), _CHUNKS_PER_THREAD)
        min_rows = _ROWS_OVER_TIME if cost.over_time else 1
        chunk = ceil_div(batch, min(chunks, self.threads * max(batch // (min_rows * self.threads), 1)))
        # A block fills half the cache. Where the weights alone overflow that, it grows to match them.
        max_rows = max(max(self.chip.l2_bytes // 2, cost.fixed_bytes) // max(cost.row_bytes, 1), min_rows)
        # Very short rows take more of them to outweigh the calls of the kernels.
        enough = max(_BLOCK_ROWS, _BLOCK_BYTES // max(cost.row_bytes, 1) if cost.has_inferred_rows else 0)
        block = ceil_div(chunk, ceil_div(chunk, min(max_rows, enough)))
        # Predictions come in any number, and threads can share even a few if each block is a chunk.
        return block, block if self.few_rows and block * cost.work >= 8 * WORK_TO_SHARE else chunk

    def _is_small(self, value: Value, batch: int) -> bool:
        """Return whether the matrix stays in cache, or each row has positions enough to repay reading it."""
        a = value.inputs[0]
        matrix = value.inputs[1] if value.op == "matmul" else value
        share = 2 if batch >= _LARGE_BATCH and not self.expects_zeros else 4
        fits = size_in_bytes(matrix) <= self.chip.l2_bytes // share
        lines = a.size // a.shape[-1]
        if a.has_rows and self.is_transformer and not self.few_rows:
            rows_each = ceil_div(batch, self.threads)
            if 3 * rows_each * self.threads > 4 * batch and 2 * lines * matrix.size >= _FLOPS_FOR_A_STAGE:
                return False  # Taking whole rows, threads would be idle for over a quarter of the time.
            lines *= rows_each if lines >= dense.MIN_LINES else 1  # A block has several short rows.
            return fits or lines >= _LINES_FOR_A_MATRIX
        return a.has_rows and (fits or lines >= _LINES_FOR_A_MATRIX)

    def _shares_one_row(self, product: Value) -> bool:
        """Return whether this is inference on long sequences, or by a matrix too large to stay in cache.

        Its product then gets a stage, in which threads divide the columns of even a single row.
        """
        a, matrix = product.inputs
        lines = a.size // a.shape[-1]
        if not self.few_rows or not a.has_rows or lines < (2 if self.is_transformer else _LINES_FOR_A_MATRIX):
            return False
        is_long = 2 * lines * matrix.size >= 8 * _FLOPS_FOR_A_STAGE
        is_large = size_in_bytes(matrix) > self.chip.l2_bytes // 2
        return (is_large or is_long) and dense.fills_tiles(self.chip, product)

    def _small_product(self, value: Value, **sharing: int) -> Value:
        def column(x: Value) -> Shape:
            return ROWS, x.size // x.shape[-1], 1, x.shape[-1]

        a, b = value.inputs
        if value.op == "matmul":
            inputs, shape = (
                (reshape(a, column(a)), self._pack(b, 1, value.attrs["transposed"])),
                column(value),
            )
        else:
            inputs, shape = (reshape(a, column(a)), reshape(b, column(b))), value.shape
        attrs = {"window": _POINT, "flops": 2 * a.size * value.shape[-1], "lone_row": self.few_rows}
        if self.keeps_nan:
            attrs["keeps_nan"] = True
        if value.attrs.get("padded"):
            attrs["padded"] = True
        return reshape(Value(f"small_{value.op}", inputs, shape, "float32", **attrs, **sharing), value.shape)

    def _large_product(self, value: Value, batch: int) -> Value:
        a, columns = value.inputs[0], value.shape[-1]
        rows = value.size // columns * (batch if value.has_rows else 1)
        depth = (value.inputs[1].size // columns) if value.op == "matmul" else a.size // a.shape[-1]
        fills_strip = "strip" in value.attrs and value.attrs.get("transposed")
        if fills_strip:
            columns, depth = value.inputs[1].shape
        height, width = block_shape(self.chip, rows, columns, 1)
        splits = 1
        if value.op == "matmul" and self.threads > 1 and not fills_strip:
            # A deep product with few results is shared out by depth, so that no operand is copied twice.
            wanted = _CHUNKS_PER_THREAD * self.threads // (ceil_div(rows, height) * ceil_div(columns, width))
            splits = max(min(wanted, depth // _MIN_SPLIT_DEPTH), 1)
            splits = ceil_div(depth, round_up(ceil_div(depth, splits), 8))
        attrs = {
            **value.attrs,
            "block": block_shape(self.chip, rows, columns, ceil_div(self.threads, splits)),
            "splits": splits,
            "lone_row": self.few_rows,
            # Inference skips nothing, so that a row has the same bits whatever else is in its batch.
            "skips_zeros": (a.has_rows or "strip" in value.attrs) and not self.few_rows,
            "flops": 2 * depth * columns * (value.size // value.shape[-1]),
        }
        if self.keeps_nan:
            attrs["keeps_nan"] = True
        if splits == 1:
            return Value(value.op, value.inputs, value.shape, "float32", **attrs)
        lines = (ROWS, value.size // columns) if value.has_rows else (value.size // columns,)
        parts = Value(value.op, value.inputs, (*lines, splits, columns), "float32", **attrs)
        return reshape(primitives.reduce("sum", parts, {len(lines)}), value.shape)

    def _convolution(self, value: Value) -> Value:
        first, second = value.inputs
        window = value.attrs["window"]
        output, kernel = {
            "conv": (value, second),
            "conv_input_grad": (first, second),
            "conv_kernel_grad": (second, value),
        }[value.op]
        channels, filters = kernel.shape[2:]
        family = "winograd" if winograd.suits(window, output.shape, channels) else "direct"
        points = (winograd.SIDE, winograd.SIDE, channels, filters)
        flops = 2 * output.size * window.taps * channels

        if value.op != "conv" and output.op == "max_pool_grad" and not self.keeps_nan:
            attrs = {"window": window, "pool": output.attrs["window"], "flops": flops}
            pieces = pooled.Pieces(self.chip, kernel.shape)
            if pooled.suits(pieces, window, attrs["pool"], against_winograd=family == "winograd"):
                if value.op == "conv_input_grad":
                    inputs = (*output.inputs, pieces.cut(kernel))
                    return Value("pooled_input_grad", inputs, value.shape, "float32", **attrs)
                inputs = (*output.inputs, first)
                return pieces.joined(Value("pooled_kernel_grad", inputs, pieces.shape, "float32", **attrs))

        def run(second: Value, shape: Shape) -> Value:
            op = f"{family}_{value.op.removeprefix('conv_')}"
            return Value(op, (first, second), shape, "float32", window=window, flops=flops)

        def transform(x: Value, shape: Shape) -> Value:
            return Value("winograd_transform", (x,), shape, "float32")

        if value.op == "conv_kernel_grad":
            return (
                transform(run(second, points), value.shape)
                if family == "winograd"
                else run(second, value.shape)
            )
        backward = value.op == "conv_input_grad"
        if family == "winograd":
            result = run(self._pack(transform(kernel, points), winograd.POINTS, backward), value.shape)
            # Where gradients may follow, doubtful outputs are summed directly, from the kernel as it is.
            return result if backward or self.few_rows else result.with_inputs((*result.inputs, kernel))
        return run(self._pack(kernel, window.taps if backward else 1, backward), value.shape)

    def _pack(self, weight: Value, matrices: int, transposed: bool) -> Value:
        height, width = math.prod(weight.shape[:-1]) // matrices, weight.shape[-1]
        shape = Packed.shape(self.chip, matrices, *((width, height) if transposed else (height, width)))
        return Value(
            "pack", (reshape(weight, (matrices, height, width)),), shape, "float32", transposed=transposed
        )
