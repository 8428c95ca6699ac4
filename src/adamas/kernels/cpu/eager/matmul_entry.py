"""The builtin `matmul(a, b, out)`, which multiplies NumPy's float32 matrices in a single call from Python.

An `out` that is None is allocated. For anything unusual it returns None, and Python takes over. It also
declines a product that needs Python's help, or that Python would do better another way, unless it is given
scratch memory as a fourth argument.
"""

from typing import NamedTuple

import numpy as np

from adamas.kernels.cpu.chip import Chip
from adamas.kernels.cpu.eager.any_matmul import Blocking, Matrix, ProductArguments
from adamas.kernels.cpu.native import Word
from adamas.kernels.cpu.runtime.cpython import Builtin
from adamas.kernels.cpu.runtime.scheduler import Pool
from adamas.kernels.language import Builder, Expr

# Work is counted in multiplications.
WORK_PER_THREAD = 1 << 18
_MIN_VECTOR_WORK = 1 << 14  # From here on, a product with a vector is faster as a sum of products.
_MAX_WORK = 1 << 27  # Python starts a larger product, so that it can watch for Ctrl-C.
_MAX_WORK_WITH_GIL = 1 << 20
_TASKS_PER_THREAD = 4
_FLOATS_PER_SHARED_LINE = 1024  # Packing as many takes as long as passing a cache line between distant cores.
_MIN_STACKED_ROWS = 32


class MatmulTable(NamedTuple):
    task_function: Word
    run_job: Word
    pool: Word
    max_threads: Word
    scratch: Word
    """The address of scratch for the calling thread, which that of each helper follows."""
    is_busy: Word = 0
    """Whether a call is using the calling thread's scratch."""


def matmul(chip: Chip) -> Builder:
    k, sizes = Builtin(), Blocking.of(chip)
    table, is_busy = k.load_record(MatmulTable, k.table), k.places(MatmulTable, k.table).is_busy
    k.require((k.count >= 3) & (k.count <= 4))
    has_scratch = k.count > 3
    a, b = (_checked_matrix(k, k.object_argument(n)) for n in (0, 1))
    k.require(k.same(a.columns, b.rows))
    work = k.convert(a.rows, "float32") * k.convert(a.columns, "float32") * k.convert(b.columns, "float32")
    wanted, most = work * (1 / WORK_PER_THREAD), table.max_threads
    threads = k.select(wanted < k.convert(most, "float32"), k.convert(wanted, "int64"), most)
    threads = k.select(threads < 1, 1, threads)
    needs_no_python = (threads <= k.atomic_load(k.memory(table.pool)[Pool.STARTED])) & (work <= _MAX_WORK)
    is_suitable = ((a.rows > 1) & (b.columns > 1)) | (work < _MIN_VECTOR_WORK)
    k.require(has_scratch | (needs_no_python & is_suitable))

    shape, float32 = _on_stack(k, a.rows, b.columns), k.word(np.dtype(np.float32).num)
    k.result.set(k.out_array(k.object_argument(2), k.word(2), shape, float32))
    # Allocating may have run any Python code, so the operands are read again.
    a, b, out = (_checked_matrix(k, x) for x in (k.object_argument(0), k.object_argument(1), k.result.get()))
    k.require(k.same(a.columns, b.rows) & k.same(out.rows, a.rows) & k.same(out.columns, b.columns))
    # Sums are added up in `out`, so each of its elements needs memory of its own.
    k.require(k.is_writeable(k.result.get()) & k.differ(out.row_stride, 0) & k.differ(out.column_stride, 0))
    for operand in (a, b):
        k.require(k.are_disjoint(_extent(k, out), _extent(k, operand)))

    scratch = k.variable(table.scratch)
    with k.when(has_scratch):
        scratch.set(k.data(k.object_argument(3)))
    with k.when(k.negate(has_scratch)):
        k.require(k.try_lock(is_busy))
    # If it is the columns of `out` that are contiguous, the product becomes `b.T @ a.T = out.T`.
    is_swapped = k.differ(out.column_stride, 4) & k.same(out.row_stride, 4)
    a, b, out = (_choose_transposed(k, is_swapped, *pair) for pair in ((b, a), (a, b), (out, out)))
    height, width = _block_shape(k, sizes, a.columns, out, threads)
    across, slices = _ceil_div(out.columns, width), _ceil_div(a.columns, sizes.slice)
    depth, tasks = _ceil_div(_ceil_div(a.columns, slices), 8) * 8, _ceil_div(out.rows, height) * across
    given = ProductArguments(height, width, across, depth, scratch.get(), table.scratch + sizes.scratch_bytes)
    arguments = _on_stack(k, *given, *a, *b, *out)
    with k.without_gil(has_scratch | (work > _MAX_WORK_WITH_GIL)):
        k.call(table.run_job, table.pool, table.task_function, arguments, tasks, tasks, threads)
    with k.when(k.negate(has_scratch)):
        k.atomic_store(is_busy, 0)
    k.returns(k.result.get())
    return k


def _ceil_div(total: Expr, size: Expr | int) -> Expr:
    return (total + size - 1) / size


def _on_stack(k: Builtin, *words: Expr) -> Expr:
    stack = k.stack(len(words))
    for place, word in enumerate(words):
        k.store(stack[place], word)
    return k.address(stack[0])


def _checked_matrix(k: Builtin, array: Expr) -> Matrix:
    k.require(k.is_array(array))
    k.require(k.same(k.rank(array), 2) & k.is_type(k.type_number(array), "float32"))
    (rows, row_stride), (columns, column_stride) = (k.axis(array, k.word(n)) for n in (0, 1))
    k.require((rows > 0) & (columns > 0))
    # An axis of length 1 counts as contiguous.
    row_stride, column_stride = k.select(rows > 1, row_stride, 4), k.select(columns > 1, column_stride, 4)
    return Matrix(k.data(array), rows, row_stride, columns, column_stride)


def _extent(k: Builtin, m: Matrix) -> tuple[Expr, Expr]:
    return k.extent(m.address, [(m.rows, m.row_stride), (m.columns, m.column_stride)], k.word(4))


def _choose_transposed(k: Builtin, condition: Expr, m: Matrix, otherwise: Matrix) -> Matrix:
    transposed = Matrix(m.address, m.columns, m.column_stride, m.rows, m.row_stride)
    return Matrix._make(k.select(condition, *pair) for pair in zip(transposed, otherwise, strict=True))


def _block_shape(k: Builtin, sizes: Blocking, depth: Expr, out: Matrix, threads: Expr) -> tuple[Expr, Expr]:
    """Return the height and width of the block of the result that each task computes."""
    # Threads side by side share a cache line in every row of the result. Threads one above the other each
    # pack the same columns. They are stacked where the packing costs less.
    packed = k.least(depth, sizes.slice) * out.columns
    is_stacked = (out.rows * _FLOATS_PER_SHARED_LINE > packed) & (out.rows >= threads * _MIN_STACKED_ROWS)
    down, across = (
        k.variable(k.select(is_stacked, threads, 1)),
        k.variable(_ceil_div(out.columns, sizes.width)),
    )

    def is_unbalanced() -> Expr:
        tasks = down.get() * across.get()
        return k.differ(tasks / threads * threads, tasks) & (tasks < threads * _TASKS_PER_THREAD)

    with k.loop_while(is_unbalanced):  # Each pass cuts the longer side of a block.
        is_tall = out.rows * across.get() > out.columns * down.get()
        down.set(k.select(is_tall, down.get() + 1, down.get()))
        across.set(k.select(is_tall, across.get(), across.get() + 1))
    height = _ceil_div(_ceil_div(out.rows, down.get()), sizes.strip) * sizes.strip
    return height, _ceil_div(_ceil_div(out.columns, across.get()), sizes.panel) * sizes.panel
