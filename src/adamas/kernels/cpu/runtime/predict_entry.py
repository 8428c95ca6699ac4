"""The builtin `predict(*inputs, *outs)`, which makes a small prediction in a single call from Python.

One function serves every network, since its table describes the network. It checks the arrays, converts the
inputs into float32 buffers of its own, runs the plan on the calling thread, and copies the results out. So no
kernel sees the user's memory, and an `out` may overlap an input. An `out` that is None is allocated. The
result is the output, or a list of several.

For anything unusual it returns None without having written to the user's arrays, and Python takes over.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum

from adamas.graph.value import MAX_RANK
from adamas.kernels.cpu.runtime.cpython import Api, Builtin
from adamas.kernels.cpu.runtime.plan_task import Header
from adamas.kernels.language import Builder, Expr, Place, View

_INPUT_TYPES = ("float32", "float64", "uint8", "int64", "int32", "bool")
_OUTPUT_TYPES = ("float32", "float64")


class PredictField(IntEnum):
    """The words of the function's table. An `ArrayField` record for each input and output follows them."""

    IS_BUSY = len(Api)
    VERSION = IS_BUSY + 1
    """The address of the version number of the model's weights."""
    READABLE_VERSION = IS_BUSY + 2
    """The address of the version that the plan's weights hold, which differs if they are stale or in flux."""
    SETUP_VERSION = IS_BUSY + 3
    """The version with which the plan's setup last ran."""
    MAX_ROWS = IS_BUSY + 4
    MAX_ROWS_WITH_GIL = IS_BUSY + 5
    INPUTS = IS_BUSY + 6
    ARRAYS = IS_BUSY + 7
    """The number of inputs and outputs together."""
    RUN_JOB = IS_BUSY + 8
    """The address of the scheduler's function."""
    RUN_TASK = IS_BUSY + 9
    SETUP_HEADER = IS_BUSY + 10
    STEP_HEADER = IS_BUSY + 11


class ArrayField(IntEnum):
    ROW_RANK = 0
    ROW_SIZE = 1
    BUFFER = 2
    """The address of the float32 copy that the kernels use."""
    INDEX_LIMITS = 3
    """0, or the address of a float32 for each element of a row: the length of the table it indexes, or 0."""
    # The next five describe the array of the present call. Strides are in bytes.
    ARRAY = 4
    TYPE_NUMBER = 5
    ROW_STRIDE = 6
    ELEMENT_STRIDE = 7
    ROWS = 8
    ROW_SHAPE = 9
    """It follows ROWS, so that together they are the shape of a batch."""


ARRAY_WORDS = ArrayField.ROWS + MAX_RANK
_FIRST_RECORD = len(Api) + len(PredictField)


def predict() -> Builder:
    return _Generator().k


class _Generator:
    def __init__(self) -> None:
        k = self.k = Builtin()
        self.inputs, self.arrays = self._get(PredictField.INPUTS), self._get(PredictField.ARRAYS)
        self.result = k.variable(k.word(0))
        self.rows = k.variable(k.word(0))
        self.batch_axes = k.variable(k.word(0))
        """1 if the arrays have an axis of rows, and 0 if each is a single row without one."""

        version = self._version(PredictField.VERSION)
        is_stale = k.differ(version, self._version(PredictField.READABLE_VERSION))
        with k.when(k.differ(k.count, self.arrays) | is_stale):
            k.returns_constant(Api.NONE)
        with k.when(k.negate(k.try_lock(k.table[PredictField.IS_BUSY]))):
            k.returns_constant(Api.NONE)

        for number, record in self._records(k.word(0), self.inputs):
            self._describe(record, k.load(k.arguments[k.index(number)]), is_first=k.same(number, 0))
            self._copy_in(record)
        self._run_plan(version)
        # A long run releases the GIL, so another thread may have begun to write the weights meanwhile.
        self._require(k.same(version, self._version(PredictField.READABLE_VERSION)))
        self._find_outputs()
        # From here on no Python code can run, so no array changes between its check and its use.
        for number, record in self._records(self.inputs, self.arrays):
            self._describe(record, k.load(record[ArrayField.ARRAY]), is_first=k.literal(False, "bool"))
            self._check_output(number, record)
        for _, record in self._records(self.inputs, self.arrays):
            self._copy_out(record)
        self._unlock()
        k.returns(self.result.get())

    def _get(self, field: PredictField) -> Expr:
        return self.k.load(self.k.table[field])

    def _version(self, field: PredictField) -> Expr:
        return self.k.atomic_load(self.k.memory(self._get(field))[0])

    def _records(self, first: Expr, stop: Expr) -> Iterator[tuple[Expr, View]]:
        """Emit a loop that yields the number and the record of each array in a range."""
        k = self.k
        for count in k.each(stop - first):
            number = first + count
            yield number, k.memory(k.address(k.table[k.index(number) * ARRAY_WORDS + _FIRST_RECORD]))

    def _unlock(self) -> None:
        self.k.atomic_store(self.k.table[PredictField.IS_BUSY], 0)

    def _require(self, condition: Expr, *, raises: bool = False) -> None:
        """Unless `condition` holds, return None, or with `raises` pass on the exception that is set."""
        k = self.k
        with k.when(k.negate(condition)):
            self._unlock()
            k.api(Api.Py_DecRef, self.result.get())  # It accepts a null pointer too.
            if raises:
                k.returns(k.word(0))
            else:
                k.returns_constant(Api.NONE)

    def _describe(self, record: View, array: Expr, *, is_first: Expr) -> None:
        """Fill in an array's record. Its rows must have the right shape, and evenly spaced elements."""
        k = self.k
        self._require(k.is_array(array))
        row_rank = k.load(record[ArrayField.ROW_RANK])
        batch_axes, rows = k.rank(array) - row_rank, k.variable(k.word(1))
        self._require((batch_axes >= 0) & (batch_axes <= 1))
        k.write(record[ArrayField.ROW_STRIDE], 0)
        with k.when(batch_axes > 0):
            length, stride = k.axis(array, k.word(0))
            rows.set(length)
            k.write(record[ArrayField.ROW_STRIDE], stride)
        with k.when(is_first):
            self.rows.set(rows.get())
            self.batch_axes.set(batch_axes)
        matches_first = k.same(rows.get(), self.rows.get()) & k.same(batch_axes, self.batch_axes.get())
        self._require(matches_first & (rows.get() > 0) & (rows.get() <= self._get(PredictField.MAX_ROWS)))

        spacing, inner_size = k.variable(k.word(0)), k.variable(k.word(1))
        for count in k.each(row_rank):
            axis = row_rank - 1 - count
            length, stride = k.axis(array, batch_axes + axis)
            spacing.set(k.select(inner_size.get() > 1, spacing.get(), stride))
            is_even = k.same(length, 1) | k.same(stride, spacing.get() * inner_size.get())
            self._require(is_even & k.same(length, k.load(record[k.index(axis) + ArrayField.ROW_SHAPE])))
            inner_size.set(inner_size.get() * length)
        k.write(record[ArrayField.ELEMENT_STRIDE], spacing.get())
        k.write(record[ArrayField.ARRAY], array)
        k.write(record[ArrayField.TYPE_NUMBER], k.type_number(array))

    def _require_type(self, record: View, dtypes: tuple[str, ...]) -> None:
        k = self.k
        is_allowed = k.literal(False, "bool")
        for dtype in dtypes:
            is_allowed |= k.is_type(k.load(record[ArrayField.TYPE_NUMBER]), dtype)
        self._require(is_allowed)

    def _for_each_element(
        self, record: View, dtypes: tuple[str, ...], visit: Callable[[Place, Place, Expr], None]
    ) -> None:
        """Emit loops that call `visit(place in the array, place in the buffer, position in the row)`."""
        k = self.k
        get = {field: k.load(record[field]) for field in ArrayField if field < ArrayField.ROWS}
        data, size = k.data(get[ArrayField.ARRAY]), get[ArrayField.ROW_SIZE]
        for dtype in dtypes:
            with k.when(k.is_type(get[ArrayField.TYPE_NUMBER], dtype)):
                for row in k.each(self.rows.get()):
                    for position in k.each(size):
                        offset = row * get[ArrayField.ROW_STRIDE] + position * get[ArrayField.ELEMENT_STRIDE]
                        in_buffer = k.memory(get[ArrayField.BUFFER] + (row * size + position) * 4, "float32")
                        visit(k.memory(data + offset, dtype)[0], in_buffer[0], position)

    def _copy_in(self, record: View) -> None:
        k = self.k
        limits = k.load(record[ArrayField.INDEX_LIMITS])

        def convert_and_check(in_array: Place, in_buffer: Place, position: Expr) -> None:
            element = k.load(in_array)
            number = k.convert(element, "float32")
            k.store(in_buffer, number)
            with k.when(k.differ(limits, 0)):
                limit = k.peek(limits + position * 4, "float32")
                is_in_range = (number >= 0) & (number < limit)
                truncated = k.convert(k.convert(k.select(is_in_range, number, 0), "int32"), element.dtype)
                self._require((limit <= 0) | (is_in_range & k.same(truncated, element)))

        self._require_type(record, _INPUT_TYPES)
        self._for_each_element(record, _INPUT_TYPES, convert_and_check)

    def _run_plan(self, version: Expr) -> None:
        k, rows = self.k, self.rows.get()
        with k.without_gil(rows > self._get(PredictField.MAX_ROWS_WITH_GIL)):
            with k.when(k.differ(version, self._get(PredictField.SETUP_VERSION))):
                self._run_job(self._get(PredictField.SETUP_HEADER), k.word(1))
                k.write(k.table[PredictField.SETUP_VERSION], version)
            self._run_job(self._get(PredictField.STEP_HEADER), rows)

    def _run_job(self, address: Expr, rows: Expr) -> None:
        k = self.k
        header = k.memory(address)
        k.write(header[Header.ROWS], rows)
        batch, steps = k.load(header[Header.BATCH]), k.variable(k.word(1))
        with k.when(rows > batch):  # A division takes a noticeable part of the smallest prediction.
            steps.set((rows + batch - 1) / batch)
        tasks, first_stage = (
            steps.get() * k.load(header[Header.TASKS_PER_STEP]),
            k.load(header[Header.FIRST_STAGE]),
        )
        run_job, run_task = self._get(PredictField.RUN_JOB), self._get(PredictField.RUN_TASK)
        no_pool, one_thread = k.word(0), k.word(1)
        k.call(run_job, no_pool, run_task, address, tasks, first_stage, one_thread)

    def _find_outputs(self) -> None:
        """Put each output's array, which is new if None was given, in its record and in the result."""
        k = self.k
        are_several = self.arrays - self.inputs > 1
        with k.when(are_several):
            self.result.set(k.api(Api.PyList_New, self.arrays - self.inputs))
            self._require(k.differ(self.result.get(), 0), raises=True)
        for number, record in self._records(self.inputs, self.arrays):
            argument = k.load(k.arguments[k.index(number)])
            out = k.variable(argument)
            with k.when(k.negate(k.is_none(argument))):
                k.api(Api.Py_IncRef, argument)
            with k.when(k.is_none(argument)):
                k.write(record[ArrayField.ROWS], self.rows.get())
                shape = k.address(record[ArrayField.ROW_SHAPE]) - self.batch_axes.get() * 8
                out.set(k.new_array(k.load(record[ArrayField.ROW_RANK]) + self.batch_axes.get(), shape))
                self._require(k.differ(out.get(), 0), raises=True)
            k.write(record[ArrayField.ARRAY], out.get())
            with k.when(are_several):
                k.api(Api.PyList_SetItem, self.result.get(), number - self.inputs, out.get())
            self.result.set(k.select(are_several, self.result.get(), out.get()))

    def _check_output(self, number: Expr, record: View) -> None:
        k = self.k
        self._require(k.is_writeable(k.load(record[ArrayField.ARRAY])))
        self._require_type(record, _OUTPUT_TYPES)
        for _, earlier in self._records(self.inputs, number):
            self._require(k.are_disjoint(self._extent(record), self._extent(earlier)))

    def _extent(self, record: View) -> tuple[Expr, Expr]:
        k = self.k
        axes = (
            (self.rows.get(), k.load(record[ArrayField.ROW_STRIDE])),
            (k.load(record[ArrayField.ROW_SIZE]), k.load(record[ArrayField.ELEMENT_STRIDE])),
        )
        item_bytes = k.select(k.is_type(k.load(record[ArrayField.TYPE_NUMBER]), "float64"), k.word(8), 4)
        return k.extent(k.data(k.load(record[ArrayField.ARRAY])), axes, item_bytes)

    def _copy_out(self, record: View) -> None:
        k = self.k
        self._for_each_element(
            record, _OUTPUT_TYPES, lambda in_array, in_buffer, _: k.store(in_array, k.load(in_buffer))
        )
