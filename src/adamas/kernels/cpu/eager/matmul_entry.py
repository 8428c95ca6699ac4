"""The one crossing from Python into a product of NumPy's float32 matrices: `entry(a, b, out)`.

An `out` that is None is allocated. Like the gate, it declines what it cannot vouch for, by returning None. It
also declines work that Python should first rouse the helpers for, or would do better another way. With
scratch memory as a fourth argument, it does that work too.
"""

from dataclasses import dataclass
from enum import IntEnum

from adamas.kernels.cpu.chip import Chip
from adamas.kernels.cpu.cpython import DATA, Api, Builtin
from adamas.kernels.cpu.eager.any_matmul import PRODUCT_WORDS, Blocking, Product
from adamas.kernels.cpu.team import Mailbox
from adamas.kernels.language import Builder, Expr, View

WORK_FOR_A_THREAD = 1 << 18
"""In multiplications, as are the rest."""
LEAST_VECTOR_WORK = 1 << 14
"""From here on, a product with a vector is faster as a sum of products."""
# Python starts a larger product: it wakes helpers that may be about to sleep, and watches for Ctrl-C.
_MOST_UNROUSED_WORK = 1 << 27
_MOST_WORK_WITH_GIL = 1 << 20
_TASKS_FOR_A_THREAD = 4
_FLOATS_FOR_A_SHARED_LINE = 1024  # Packing as many takes as long as passing a line between distant cores.
_LEAST_STACKED_ROWS = 32


class Entry(IntEnum):
    """The table's words."""

    BUSY = len(Api)
    SCRATCH = BUSY + 1
    TASK = BUSY + 2
    LEAD = BUSY + 3
    MAILBOXES = BUSY + 4
    THREADS = BUSY + 5


@dataclass(frozen=True)
class _Operand:
    address: Expr
    rows: Expr
    down: Expr
    columns: Expr
    across: Expr

    @property
    def words(self) -> tuple[Expr, ...]:
        return self.address, self.rows, self.down, self.columns, self.across

    @property
    def transposed(self) -> "_Operand":
        return _Operand(self.address, self.columns, self.across, self.rows, self.down)


def entry(chip: Chip) -> Builder:
    return _Entry(chip).k


class _Entry:
    def __init__(self, chip: Chip) -> None:
        k = self.k = Builtin()
        self.sizes, self.out = Blocking.of(chip), k.variable(k.word(0))
        self._require((k.count >= 3) & (k.count <= 4))
        a, b = self._operands()
        work = (
            k.convert(a.rows, "float32") * k.convert(a.columns, "float32") * k.convert(b.columns, "float32")
        )
        most = k.load(k.table[Entry.THREADS])
        wanted = work * (1 / WORK_FOR_A_THREAD)
        threads = k.select(wanted < k.convert(most, "float32"), k.convert(wanted, "int64"), most)
        threads, is_forced = k.select(threads < 1, 1, threads), k.count > 3

        is_awake = k.differ(k.atomic_load(k.memory(k.load(k.table[Entry.MAILBOXES]))[Mailbox.IS_AWAKE]), 0)
        has_help = ((threads < 2) | is_awake) & (work <= _MOST_UNROUSED_WORK)
        suits = ((a.rows > 1) & (b.columns > 1)) | (work < LEAST_VECTOR_WORK)
        self._require(is_forced | (has_help & suits))
        self._find_out(a, b)
        a, b = self._operands()  # Allocating may have run any Python code.
        out = self._matrix(self.out.get())
        self._require(
            k.is_writeable(self.out.get()) & k.same(out.rows, a.rows) & k.same(out.columns, b.columns)
        )
        self._require(k.differ(out.down, 0) & k.differ(out.across, 0))  # Sums are added up in `out`.
        for operand in (a, b):
            (start, stop), (other_start, other_stop) = self._extent(out), self._extent(operand)
            self._require((stop <= other_start) | (other_stop <= start))

        scratch = k.variable(k.load(k.table[Entry.SCRATCH]))
        with k.when(is_forced):
            scratch.set(k.peek(k.load(k.arguments[3]) + DATA))
        with k.when(k.count < 4):
            self._require(k.swap(k.table[Entry.BUSY], k.word(0), k.word(1)))
        arguments, tasks = self._arguments(a, b, out, threads)
        task, lead, mailboxes = (k.load(k.table[n]) for n in (Entry.TASK, Entry.LEAD, Entry.MAILBOXES))
        with k.without_gil(is_forced | (work > _MOST_WORK_WITH_GIL)):
            k.call(lead, task, k.address(arguments[0]), tasks, scratch.get(), mailboxes, threads - 1)
        with k.when(k.count < 4):
            k.atomic_store(k.table[Entry.BUSY], 0)
        k.returns(self.out.get())

    def _require(self, condition: Expr) -> None:
        k = self.k
        with k.when(k.same(condition, False)):
            k.api(Api.Py_DecRef, self.out.get())  # It takes null too.
            k.returns_none()

    def _matrix(self, array: Expr) -> _Operand:
        k = self.k
        self._require(k.is_array(array))
        self._require(k.same(k.rank(array), 2) & k.has_type(k.type_number(array), "float32"))
        (rows, down), (columns, across) = (k.axis(array, k.word(n)) for n in (0, 1))
        self._require((rows > 0) & (columns > 0))
        down, across = k.select(rows > 1, down, 4), k.select(columns > 1, across, 4)
        return _Operand(k.peek(array + DATA), rows, down, columns, across)

    def _operands(self) -> tuple[_Operand, _Operand]:
        a, b = (self._matrix(self.k.load(self.k.arguments[n])) for n in (0, 1))
        self._require(self.k.same(a.columns, b.rows))
        return a, b

    def _find_out(self, a: _Operand, b: _Operand) -> None:
        k, given, shape = self.k, self.k.load(self.k.arguments[2]), self.k.stack(2)
        with k.when(k.same(k.is_none(given), False)):
            k.api(Api.Py_IncRef, given)
            self.out.set(given)
        with k.when(k.is_none(given)):
            k.write(shape[0], a.rows)
            k.write(shape[1], b.columns)
            self.out.set(k.new_array(k.word(2), k.address(shape[0])))
            with k.when(k.same(self.out.get(), 0)):
                k.returns(k.word(0))

    def _extent(self, matrix: _Operand) -> tuple[Expr, Expr]:
        axes = (matrix.rows, matrix.down), (matrix.columns, matrix.across)
        return self.k.extent(matrix.address, axes, self.k.word(4))

    def _arguments(self, a: _Operand, b: _Operand, out: _Operand, threads: Expr) -> tuple[View, Expr]:
        """The task's, and how many tasks there are."""
        k, sizes, arguments = self.k, self.sizes, self.k.stack(PRODUCT_WORDS)
        is_swapped = k.differ(out.across, 4) & k.same(out.down, 4)
        a, b, out = (
            _Operand(
                *(k.select(is_swapped, *pair) for pair in zip(other.transposed.words, own.words, strict=True))
            )
            for own, other in ((a, b), (b, a), (out, out))
        )

        def parts(total: Expr, size: Expr | int) -> Expr:
            return (total + size - 1) / size

        # Threads side by side share a cache line in every row of the result. One above the other, each packs
        # the same columns. Where that is the dearer, the longer side of a block is cut.
        packed = k.select(a.columns < sizes.slice, a.columns, sizes.slice) * out.columns
        is_stacked = (out.rows * _FLOATS_FOR_A_SHARED_LINE > packed) & (
            out.rows >= threads * _LEAST_STACKED_ROWS
        )
        down, across = (
            k.variable(k.select(is_stacked, threads, 1)),
            k.variable(parts(out.columns, sizes.width)),
        )
        is_uneven = k.variable(k.literal(1, "bool"))
        with k.repeat_while(is_uneven):
            tasks = down.get() * across.get()
            is_uneven.set(
                k.differ(tasks / threads * threads, tasks) & (tasks < threads * _TASKS_FOR_A_THREAD)
            )
            is_tall = out.rows * across.get() > out.columns * down.get()
            down.set(down.get() + k.convert(is_uneven.get() & is_tall, "int64"))
            across.set(across.get() + k.convert(is_uneven.get() & k.same(is_tall, False), "int64"))
        height = parts(parts(out.rows, down.get()), sizes.strip) * sizes.strip
        width = parts(parts(out.columns, across.get()), sizes.panel) * sizes.panel
        fields = {
            Product.ROWS: [out.rows],
            Product.DEPTH: [a.columns],
            Product.COLUMNS: [out.columns],
            Product.HEIGHT: [height],
            Product.WIDTH: [width],
            Product.ACROSS: [parts(out.columns, width)],
            Product.SLICE: [parts(parts(a.columns, parts(a.columns, sizes.slice)), 8) * 8],
            Product.LEFT: [a.address, a.down, a.across],
            Product.RIGHT: [b.address, b.down, b.across],
            Product.RESULT: [out.address, out.down, out.across],
        }
        for first, words in fields.items():
            for place, word in enumerate(words, first):
                k.write(arguments[place], word)
        return arguments, parts(out.rows, height) * parts(out.columns, width)
