"""The builtin `matmul(a, b, out)`, which multiplies NumPy's float32 matrices in a single call from Python.

An `out` that is None is allocated. For anything unusual it returns None, and Python takes over. It also
declines a product that needs Python's help, or that Python would do better another way, unless it is given
scratch memory as a fourth argument.
"""

from dataclasses import dataclass
from enum import IntEnum

from adamas.kernels.cpu.chip import Chip
from adamas.kernels.cpu.eager.any_matmul import PRODUCT_WORDS, Blocking, ProductField
from adamas.kernels.cpu.runtime.cpython import Api, Builtin
from adamas.kernels.cpu.runtime.scheduler import Pool
from adamas.kernels.language import Builder, Expr, View

# Work is counted in multiplications.
WORK_PER_THREAD = 1 << 18
_MIN_VECTOR_WORK = 1 << 14  # From here on, a product with a vector is faster as a sum of products.
_MAX_WORK = 1 << 27  # Python starts a larger product, so that it can watch for Ctrl-C.
_MAX_WORK_WITH_GIL = 1 << 20
_TASKS_PER_THREAD = 4
_FLOATS_PER_SHARED_LINE = 1024  # Packing as many takes as long as passing a cache line between distant cores.
_MIN_STACKED_ROWS = 32


class MatmulField(IntEnum):
    """The words of the function's table."""

    IS_BUSY = len(Api)
    """Whether a call is using SCRATCH."""
    SCRATCH = IS_BUSY + 1
    HELPER_SCRATCH = IS_BUSY + 2
    TASK_FUNCTION = IS_BUSY + 3
    RUN_JOB = IS_BUSY + 4
    POOL = IS_BUSY + 5
    MAX_THREADS = IS_BUSY + 6


@dataclass(frozen=True)
class _Operand:
    """A matrix, with its strides in bytes."""

    address: Expr
    rows: Expr
    row_stride: Expr
    columns: Expr
    column_stride: Expr

    @property
    def words(self) -> tuple[Expr, ...]:
        return self.address, self.rows, self.row_stride, self.columns, self.column_stride

    @property
    def transposed(self) -> "_Operand":
        return _Operand(self.address, self.columns, self.column_stride, self.rows, self.row_stride)


def matmul(chip: Chip) -> Builder:
    return _Generator(chip).k


def _ceil_div(total: Expr, size: Expr | int) -> Expr:
    return (total + size - 1) / size


class _Generator:
    def __init__(self, chip: Chip) -> None:
        k = self.k = Builtin()
        self.sizes, self.out = Blocking.of(chip), k.variable(k.word(0))
        self._require((k.count >= 3) & (k.count <= 4))
        has_scratch = k.count > 3
        a, b = self._operands()
        rows, depth, columns = (k.convert(length, "float32") for length in (a.rows, a.columns, b.columns))
        work = rows * depth * columns
        threads, pool = self._threads_for(work), self._get(MatmulField.POOL)
        needs_no_python = (threads <= k.atomic_load(k.memory(pool)[Pool.STARTED])) & (work <= _MAX_WORK)
        is_suitable = ((a.rows > 1) & (b.columns > 1)) | (work < _MIN_VECTOR_WORK)
        self._require(has_scratch | (needs_no_python & is_suitable))

        self._find_out(a, b)
        a, b = self._operands()  # Allocating may have run any Python code.
        out = self._checked_out(a, b)

        scratch = k.variable(self._get(MatmulField.SCRATCH))
        with k.when(has_scratch):
            scratch.set(k.data(k.load(k.arguments[3])))
        with k.when(k.negate(has_scratch)):
            self._require(k.try_lock(k.table[MatmulField.IS_BUSY]))
        arguments, tasks = self._task_arguments(*self._with_contiguous_result_rows(a, b, out), threads)
        k.write(arguments[ProductField.SCRATCH], scratch.get())
        k.write(arguments[ProductField.HELPER_SCRATCH], self._get(MatmulField.HELPER_SCRATCH))
        run_job, function = self._get(MatmulField.RUN_JOB), self._get(MatmulField.TASK_FUNCTION)
        with k.without_gil(has_scratch | (work > _MAX_WORK_WITH_GIL)):
            k.call(run_job, pool, function, k.address(arguments[0]), tasks, tasks, threads)
        with k.when(k.negate(has_scratch)):
            k.atomic_store(k.table[MatmulField.IS_BUSY], 0)
        k.returns(self.out.get())

    def _get(self, field: MatmulField) -> Expr:
        return self.k.load(self.k.table[field])

    def _require(self, condition: Expr) -> None:
        """Return None unless `condition` holds."""
        k = self.k
        with k.when(k.negate(condition)):
            k.api(Api.Py_DecRef, self.out.get())  # It accepts a null pointer too.
            k.returns_constant(Api.NONE)

    def _threads_for(self, work: Expr) -> Expr:
        k, most = self.k, self._get(MatmulField.MAX_THREADS)
        wanted = work * (1 / WORK_PER_THREAD)
        threads = k.select(wanted < k.convert(most, "float32"), k.convert(wanted, "int64"), most)
        return k.select(threads < 1, 1, threads)

    def _checked_matrix(self, array: Expr) -> _Operand:
        k = self.k
        self._require(k.is_array(array))
        self._require(k.same(k.rank(array), 2) & k.is_type(k.type_number(array), "float32"))
        (rows, row_stride), (columns, column_stride) = (k.axis(array, k.word(n)) for n in (0, 1))
        self._require((rows > 0) & (columns > 0))
        # An axis of length 1 counts as contiguous.
        row_stride, column_stride = k.select(rows > 1, row_stride, 4), k.select(columns > 1, column_stride, 4)
        return _Operand(k.data(array), rows, row_stride, columns, column_stride)

    def _operands(self) -> tuple[_Operand, _Operand]:
        a, b = (self._checked_matrix(self.k.load(self.k.arguments[n])) for n in (0, 1))
        self._require(self.k.same(a.columns, b.rows))
        return a, b

    def _find_out(self, a: _Operand, b: _Operand) -> None:
        """Take a reference to the result's array, which is new if None was given."""
        k = self.k
        argument, shape = k.load(k.arguments[2]), k.stack(2)
        with k.when(k.negate(k.is_none(argument))):
            k.api(Api.Py_IncRef, argument)
            self.out.set(argument)
        with k.when(k.is_none(argument)):
            k.write(shape[0], a.rows)
            k.write(shape[1], b.columns)
            self.out.set(k.new_array(k.word(2), k.address(shape[0])))
            with k.when(k.same(self.out.get(), 0)):
                k.returns(k.word(0))

    def _checked_out(self, a: _Operand, b: _Operand) -> _Operand:
        k = self.k
        out = self._checked_matrix(self.out.get())
        self._require(
            k.is_writeable(self.out.get()) & k.same(out.rows, a.rows) & k.same(out.columns, b.columns)
        )
        # Sums are added up in `out`, so each of its elements needs memory of its own.
        self._require(k.differ(out.row_stride, 0) & k.differ(out.column_stride, 0))
        for operand in (a, b):
            self._require(k.are_disjoint(self._extent(out), self._extent(operand)))
        return out

    def _extent(self, matrix: _Operand) -> tuple[Expr, Expr]:
        axes = (matrix.rows, matrix.row_stride), (matrix.columns, matrix.column_stride)
        return self.k.extent(matrix.address, axes, self.k.word(4))

    def _with_contiguous_result_rows(
        self, a: _Operand, b: _Operand, out: _Operand
    ) -> tuple[_Operand, _Operand, _Operand]:
        """Turn the product into `b.T @ a.T = out.T` if it is the columns of `out` that are contiguous."""
        k = self.k
        is_swapped = k.differ(out.column_stride, 4) & k.same(out.row_stride, 4)

        def choose(swapped: _Operand, plain: _Operand) -> _Operand:
            pairs = zip(swapped.words, plain.words, strict=True)
            return _Operand(*(k.select(is_swapped, *pair) for pair in pairs))

        return choose(b.transposed, a), choose(a.transposed, b), choose(out.transposed, out)

    def _block_shape(self, depth: Expr, out: _Operand, threads: Expr) -> tuple[Expr, Expr]:
        """Return the height and width of the block of the result that each task computes."""
        k, sizes = self.k, self.sizes
        # Threads side by side share a cache line in every row of the result. Threads one above the other each
        # pack the same columns. They are stacked where the packing costs less.
        packed = k.select(depth < sizes.slice, depth, sizes.slice) * out.columns
        is_stacked = (out.rows * _FLOATS_PER_SHARED_LINE > packed) & (out.rows >= threads * _MIN_STACKED_ROWS)
        down = k.variable(k.select(is_stacked, threads, 1))
        across = k.variable(_ceil_div(out.columns, sizes.width))

        def is_unbalanced() -> Expr:
            tasks = down.get() * across.get()
            return k.differ(tasks / threads * threads, tasks) & (tasks < threads * _TASKS_PER_THREAD)

        with k.loop_while(is_unbalanced):  # Each pass cuts the longer side of a block.
            is_tall = out.rows * across.get() > out.columns * down.get()
            down.set(k.select(is_tall, down.get() + 1, down.get()))
            across.set(k.select(is_tall, across.get(), across.get() + 1))
        height = _ceil_div(_ceil_div(out.rows, down.get()), sizes.strip) * sizes.strip
        width = _ceil_div(_ceil_div(out.columns, across.get()), sizes.panel) * sizes.panel
        return height, width

    def _task_arguments(self, a: _Operand, b: _Operand, out: _Operand, threads: Expr) -> tuple[View, Expr]:
        """Return the arguments for `any_matmul`, all but its scratch, and the number of tasks."""
        k, depth, arguments = self.k, a.columns, self.k.stack(PRODUCT_WORDS)
        height, width = self._block_shape(depth, out, threads)
        blocks_across, slices = _ceil_div(out.columns, width), _ceil_div(depth, self.sizes.slice)
        fields = {
            ProductField.ROWS: [out.rows],
            ProductField.DEPTH: [depth],
            ProductField.COLUMNS: [out.columns],
            ProductField.BLOCK_HEIGHT: [height],
            ProductField.BLOCK_WIDTH: [width],
            ProductField.BLOCKS_ACROSS: [blocks_across],
            ProductField.SLICE: [_ceil_div(_ceil_div(depth, slices), 8) * 8],
            ProductField.LEFT: [a.address, a.row_stride, a.column_stride],
            ProductField.RIGHT: [b.address, b.row_stride, b.column_stride],
            ProductField.RESULT: [out.address, out.row_stride, out.column_stride],
        }
        for first, words in fields.items():
            for place, word in enumerate(words, first):
                k.write(arguments[place], word)
        return arguments, _ceil_div(out.rows, height) * blocks_across
