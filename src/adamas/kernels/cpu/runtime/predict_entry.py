"""The builtin `predict(*inputs, *outs)`, which makes a small prediction in a single call from Python.

One function serves every network, since its table describes the network. It checks the arrays, converts the
inputs into float32 buffers of its own, runs the plan on the calling thread, and copies the results out. So no
kernel sees the user's memory, and an `out` may overlap an input. An `out` that is None is allocated. The
result is the output, or a list of several.

For anything unusual it returns None without having written to the user's arrays, and Python takes over.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from adamas.graph.dtypes import DTYPES
from adamas.kernels.cpu.native import Word
from adamas.kernels.cpu.runtime.cpython import Api, Builtin
from adamas.kernels.cpu.runtime.plan_task import run_steps
from adamas.kernels.language import Builder, Expr, Place

_TYPES = ("float32", "float64", "uint8", "int64", "int32", "bool")


class PredictTable(NamedTuple):
    """The function's table. An `ArrayRecord` for each input, and then for each output, follows it."""

    version: Word
    """The address of the version number of the model's weights."""
    readable_version: Word
    """The address of the version that the plan's weights hold, which differs if they are stale or in flux."""
    max_rows: Word
    max_rows_with_gil: Word
    inputs: Word
    arrays: Word
    """The number of inputs and outputs together."""
    run_job: Word
    run_task: Word
    setup_header: Word
    step_header: Word
    failures: Word
    """0, or the address of a float32 for each row, which the plan sets to NaN if the row is an error."""
    setup_version: Word = -1
    """The version with which the plan's setup last ran."""
    is_busy: Word = 0


class ArrayRecord(NamedTuple):
    row_rank: Word
    row_size: Word
    shape: Word
    """The address of a spare word for the number of rows, which the shape of a row follows."""
    buffer: Word
    """The address of the copy that the kernels use."""
    buffer_type: Word
    """NumPy's number for the copy's type, which for an input is float32."""
    index_limits: Word
    """0, or the address of a float32 for each element of a row: the length of the table it indexes, or 0."""
    lowest_integer: Word
    highest_integer: Word
    """An input's integers outside these two are declined, since the network needs them unconverted."""
    is_truncated: Word
    """1 if an input is cast to integers. A float64 is then declined if rounding could change the result."""
    is_mask: Word
    """1 if an input is a mask of attention. Floats are then declined if they are all 0."""
    # The rest describe the array of the present call. Strides are in bytes.
    array: Word = 0
    type_number: Word = 0
    row_stride: Word = 0
    element_stride: Word = 0


def predict() -> Builder:
    return _Generator().k


class _Generator:
    def __init__(self) -> None:
        k = self.k = Builtin()
        table = self.table = k.load_record(PredictTable, k.table)
        self.rows, self.batch_axes = k.variable(k.word(0)), k.variable(k.word(0))
        """`batch_axes` is 1 if the arrays have an axis of rows, and 0 if each is a single row without one."""

        version = k.atomic_load(k.memory(table.version)[0])
        readable_version, places = k.memory(table.readable_version)[0], k.places(PredictTable, k.table)
        k.require(k.same(k.count, table.arrays) & k.same(version, k.atomic_load(readable_version)))
        k.require(k.try_lock(places.is_busy))
        k.held_lock = places.is_busy

        for number, record in self._records(k.word(0), table.inputs):
            self._describe(record, k.object_argument(number), is_first=k.same(number, 0))
            self._copy_in(record)
        with k.without_gil(self.rows.get() > table.max_rows_with_gil):
            with k.when(k.differ(version, k.load(places.setup_version))):
                self._run_job(table.setup_header, k.word(1))
                k.store(places.setup_version, version)
            self._run_job(table.step_header, self.rows.get())
        # A long run releases the GIL, so another thread may have begun to write the weights meanwhile.
        k.require(k.same(version, k.atomic_load(readable_version)))
        with k.when(k.differ(table.failures, 0)):
            for row in k.each(self.rows.get()):
                k.require(k.peek(table.failures + row * 4, "float32") <= 0)
        self._find_outputs()
        # From here on no Python code can run, so no array changes between its check and its use.
        for number, record in self._records(table.inputs, table.arrays):
            self._describe(record, k.load(record.array), is_first=k.literal(False, "bool"))
            given, wanted = k.load(record.type_number), k.load(record.buffer_type)
            is_widened = k.is_type(wanted, "float32") & k.is_type(given, "float64")
            k.require(k.is_writeable(k.load(record.array)) & (k.same(given, wanted) | is_widened))
            for _, earlier in self._records(table.inputs, number):
                k.require(k.are_disjoint(self._extent(record), self._extent(earlier)))
        for _, record in self._records(table.inputs, table.arrays):
            for in_array, in_buffer, _ in self._elements(record, is_output=True):
                k.store(in_array, k.load(in_buffer))
        k.returns(k.result.get())

    def _records(self, first: Expr, stop: Expr) -> Iterator[tuple[Expr, ArrayRecord]]:
        """Emit a loop that yields the number of each array in a range, and the places of its record."""
        for count in self.k.each(stop - first):
            yield first + count, self.k.places(ArrayRecord, self.k.table + 8 * len(self.table), first + count)

    def _describe(self, record: ArrayRecord, array: Expr, *, is_first: Expr) -> None:
        """Fill in an array's record. Its rows must have the right shape, and evenly spaced elements."""
        k, row_rank = self.k, self.k.load(record.row_rank)
        k.require(k.is_array(array))
        batch_axes, rows = k.rank(array) - row_rank, k.variable(k.word(1))
        k.require((batch_axes >= 0) & (batch_axes <= 1))
        k.write(record.row_stride, 0)
        with k.when(batch_axes > 0):
            length, stride = k.axis(array, k.word(0))
            rows.set(length)
            k.store(record.row_stride, stride)
        with k.when(is_first):
            self.rows.set(rows.get())
            self.batch_axes.set(batch_axes)
        matches_first = k.same(rows.get(), self.rows.get()) & k.same(batch_axes, self.batch_axes.get())
        k.require(matches_first & (rows.get() > 0) & (rows.get() <= self.table.max_rows))

        spacing, inner_size = k.variable(k.word(0)), k.variable(k.word(1))
        for count in k.each(row_rank):
            length, stride = k.axis(array, batch_axes + row_rank - 1 - count)
            spacing.set(k.select(inner_size.get() > 1, spacing.get(), stride))
            is_even = k.same(length, 1) | k.same(stride, spacing.get() * inner_size.get())
            k.require(is_even & k.same(length, k.peek(k.load(record.shape) + 8 * (row_rank - count))))
            inner_size.set(inner_size.get() * length)
        k.store(record.element_stride, spacing.get())
        k.store(record.array, array)
        k.store(record.type_number, k.type_number(array))

    def _elements(
        self, places: ArrayRecord, *, is_output: bool, types: Sequence[str] = _TYPES
    ) -> Iterator[tuple[Place, Place, Expr]]:
        """Emit loops that yield each element's places in the array and the buffer, and its index in a row."""
        k, record = self.k, ArrayRecord._make(map(self.k.load, places))
        data = k.data(record.array)
        for dtype in types:
            stored = dtype if is_output and dtype in DTYPES else "float32"
            with k.when(k.is_type(record.type_number, dtype)):
                for row in k.each(self.rows.get()):
                    for index in k.each(record.row_size):
                        in_array = k.memory(
                            data + row * record.row_stride + index * record.element_stride, dtype
                        )
                        position = k.index(row * record.row_size + index)
                        yield in_array[0], k.memory(record.buffer, stored)[position], index

    def _copy_in(self, record: ArrayRecord) -> None:
        k, limits = self.k, self.k.load(record.index_limits)
        k.require(reduce(or_, (k.is_type(k.load(record.type_number), dtype) for dtype in _TYPES)))
        lowest, highest = k.load(record.lowest_integer), k.load(record.highest_integer)
        with k.when(k.differ(k.load(record.is_truncated), 0)):
            self._require_same_whole_parts(record)
        with k.when(k.differ(k.load(record.is_mask), 0)):
            self._require_not_all_zeros(record)
        for in_array, in_buffer, index in self._elements(record, is_output=False):
            element = k.load(in_array)
            if element.dtype in ("int32", "int64"):
                wide = k.convert(element, "int64")
                k.require((wide >= lowest) & (wide <= highest))
            k.store(in_buffer, number := k.convert(element, "float32"))
            with k.when(k.differ(limits, 0)):
                limit = k.peek(limits + index * 4, "float32")
                is_in_range = (number >= 0) & (number < limit)
                truncated = k.convert(k.convert(k.select(is_in_range, number, 0), "int32"), element.dtype)
                k.require((limit <= 0) | (is_in_range & k.same(truncated, element)))

    def _require_same_whole_parts(self, record: ArrayRecord) -> None:
        k = self.k
        for in_array, _, _ in self._elements(record, is_output=False, types=["float64"]):
            element = k.load(in_array)
            k.require(abs(element) <= 2**24)
            k.require(k.same(k.convert(element, "int32"), k.convert(k.convert(element, "float32"), "int32")))

    def _require_not_all_zeros(self, record: ArrayRecord) -> None:
        k, type_number = self.k, self.k.load(record.type_number)
        is_clear = k.variable(k.negate(k.is_type(type_number, "float32") | k.is_type(type_number, "float64")))
        for in_array, _, _ in self._elements(record, is_output=False, types=["float32", "float64"]):
            is_clear.set(is_clear.get() | (k.load(in_array) > 0))
        k.require(is_clear.get())

    def _run_job(self, address: Expr, rows: Expr) -> None:
        no_pool, one_thread = self.k.word(0), self.k.word(1)
        run_steps(self.k, address, rows, self.table.run_job, self.table.run_task, no_pool, one_thread)

    def _find_outputs(self) -> None:
        """Put each output's array, which is new if None was given, in its record and in the result."""
        k, inputs, arrays = self.k, self.table.inputs, self.table.arrays
        are_several, batch_axes = arrays - inputs > 1, self.batch_axes.get()
        with k.when(are_several):
            k.result.set(k.api(Api.PyList_New, arrays - inputs))
            k.require(k.differ(k.result.get(), 0), raises=True)
        for number, record in self._records(inputs, arrays):
            shape, rank = k.load(record.shape), k.load(record.row_rank) + batch_axes
            k.store(k.memory(shape)[0], self.rows.get())
            lengths = shape + 8 * (1 - batch_axes)
            out = k.out_array(k.object_argument(number), rank, lengths, k.load(record.buffer_type))
            k.store(record.array, out)
            with k.when(are_several):
                k.api(Api.PyList_SetItem, k.result.get(), number - inputs, out)
            k.result.set(k.select(are_several, k.result.get(), out))

    def _extent(self, places: ArrayRecord) -> tuple[Expr, Expr]:
        k, record = self.k, ArrayRecord._make(map(self.k.load, places))
        axes = (self.rows.get(), record.row_stride), (record.row_size, record.element_stride)
        is_wide = k.is_type(record.type_number, "float64") | k.is_type(record.type_number, "int64")
        return k.extent(k.data(record.array), axes, k.select(is_wide, k.word(8), 4))
