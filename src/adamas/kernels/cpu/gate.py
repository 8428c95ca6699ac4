"""The one crossing from Python into a small prediction: `gate(*inputs, *outs)`.

One function serves every network, from its table. It checks the arrays, converts the inputs into float32
rooms of its own, runs the plan on the calling thread, and copies the results out. So no kernel sees a user's
memory, and an `out` may overlap an input. An `out` that is None is allocated. The result is the output, or a
list of them. Whatever it cannot vouch for, it declines: it returns None, has written nothing, and Python
takes over.
"""

from collections.abc import Callable, Iterator
from enum import IntEnum

from adamas.graph.value import MAX_RANK
from adamas.kernels.cpu.cpython import DATA, Api, Builtin
from adamas.kernels.cpu.driver import Job
from adamas.kernels.language import Builder, Expr, View

INPUT_TYPES = ("float32", "float64", "uint8", "int64", "int32", "bool")
_OUTPUT_TYPES = INPUT_TYPES[:2]


class Gate(IntEnum):
    """The table's words. A `Port` for each input, and then for each output, follows them."""

    BUSY = len(Api)
    CLOCK = BUSY + 1
    """The address of the weights' version."""
    COPY_CLOCK = BUSY + 2
    """That of the version which the plan's weights hold. It differs for a stale copy, and during a write."""
    PREPARED = BUSY + 3
    """The version from which the setup last ran."""
    MOST_ROWS = BUSY + 4
    MOST_ROWS_WITH_GIL = BUSY + 5
    INPUTS = BUSY + 6
    PORTS = BUSY + 7
    DRIVER = BUSY + 8
    SETUP = BUSY + 9
    """The address of the driver's arguments."""
    STEP = BUSY + 10


class Port(IntEnum):
    RANK = 0
    """Of a row."""
    SIZE = 1
    ROOM = 2
    LIMITS = 3
    """The address of a float32 for each element: the length of the table that it indexes, or 0. Or null."""
    ARRAY = 4
    """From here to `ROWS`, words describe the present call's array. Strides count bytes."""
    TYPE = 5
    ROW_STRIDE = 6
    STRIDE = 7
    ROWS = 8
    """The shape of a row follows."""


PORT_WORDS = Port.ROWS + MAX_RANK
FIRST_PORT = len(Api) + len(Gate)


def gate() -> Builder:
    return _Gate().k


class _Gate:
    def __init__(self) -> None:
        k = self.k = Builtin()
        self.inputs, self.ports = self._word(Gate.INPUTS), self._word(Gate.PORTS)
        self.result = k.variable(k.word(0))
        self.rows, self.row_axes = k.variable(k.word(0)), k.variable(k.word(0))
        """How many, and 1, or 0 for a bare row."""

        version = k.atomic_load(k.memory(self._word(Gate.CLOCK))[0])
        with k.when(k.differ(k.count, self.ports) | k.differ(version, k.peek(self._word(Gate.COPY_CLOCK)))):
            k.returns_none()
        with k.when(k.same(k.swap(k.table[Gate.BUSY], k.word(0), k.word(1)), False)):
            k.returns_none()

        for number, port in self._each_port(k.word(0), self.inputs):
            self._examine(port, k.load(k.arguments[k.index(number)]), is_first=k.same(number, 0))
            self._read(port)
        self._run(version)
        # A long run releases the GIL, so another thread may have begun to write the weights meanwhile.
        self._require(k.same(version, k.atomic_load(k.memory(self._word(Gate.COPY_CLOCK))[0])))
        self._find_outs()
        # From here on no Python code can run, so no array changes between its check and its use.
        for number, port in self._each_port(self.inputs, self.ports):
            self._examine(port, k.load(port[Port.ARRAY]), is_first=k.literal(False, "bool"))
            self._check_out(number, port)
        for _, port in self._each_port(self.inputs, self.ports):
            self._write(port)
        self._leave()
        k.returns(self.result.get())

    def _word(self, field: Gate) -> Expr:
        return self.k.load(self.k.table[field])

    def _each_port(self, first: Expr, stop: Expr) -> Iterator[tuple[Expr, View]]:
        k = self.k
        for count in k.each(stop - first):
            yield (
                first + count,
                k.memory(k.address(k.table[k.index(first + count) * PORT_WORDS + FIRST_PORT])),
            )

    def _leave(self) -> None:
        self.k.atomic_store(self.k.table[Gate.BUSY], 0)

    def _require(self, condition: Expr, *, has_failed: bool = False) -> None:
        k = self.k
        with k.when(k.same(condition, False)):
            self._leave()
            k.api(Api.Py_DecRef, self.result.get())  # It takes null too.
            k.returns(k.word(0)) if has_failed else k.returns_none()

    def _examine(self, port: View, array: Expr, *, is_first: Expr) -> None:
        """It must have the port's shape, and the elements of a row must lie evenly apart."""
        k = self.k
        self._require(k.is_array(array))
        rank = k.load(port[Port.RANK])
        row_axes, rows = k.rank(array) - rank, k.variable(k.word(1))
        self._require((row_axes >= 0) & (row_axes <= 1))
        k.write(port[Port.ROW_STRIDE], 0)
        with k.when(row_axes > 0):
            length, stride = k.axis(array, k.word(0))
            rows.set(length)
            k.write(port[Port.ROW_STRIDE], stride)
        with k.when(is_first):
            self.rows.set(rows.get())
            self.row_axes.set(row_axes)
        fits = k.same(rows.get(), self.rows.get()) & k.same(row_axes, self.row_axes.get())
        self._require(fits & (rows.get() > 0) & (rows.get() <= self._word(Gate.MOST_ROWS)))

        step, behind = k.variable(k.word(0)), k.variable(k.word(1))
        for count in k.each(rank):
            length, stride = k.axis(array, row_axes + rank - 1 - count)
            step.set(k.select(behind.get() > 1, step.get(), stride))
            is_even = k.same(length, 1) | k.same(stride, step.get() * behind.get())
            self._require(is_even & k.same(length, k.load(port[k.index(rank - count) + Port.ROWS])))
            behind.set(behind.get() * length)
        k.write(port[Port.STRIDE], step.get())
        k.write(port[Port.ARRAY], array)
        k.write(port[Port.TYPE], k.type_number(array))

    def _require_type(self, port: View, dtypes: tuple[str, ...]) -> None:
        first, *others = (self.k.has_type(self.k.load(port[Port.TYPE]), dtype) for dtype in dtypes)
        for other in others:
            first |= other
        self._require(first)

    def _copy(self, port: View, dtypes: tuple[str, ...], move: Callable[[View, View, Expr], None]) -> None:
        """Call `move(the array's element, the room's element, its place in the row)` for each element."""
        k = self.k
        data, size, room = (
            k.peek(k.load(port[Port.ARRAY]) + DATA),
            *(k.load(port[n]) for n in (Port.SIZE, Port.ROOM)),
        )
        row_stride, stride, kind = (k.load(port[n]) for n in (Port.ROW_STRIDE, Port.STRIDE, Port.TYPE))
        for dtype in dtypes:
            with k.when(k.has_type(kind, dtype)):
                for row in k.each(self.rows.get()):
                    for place in k.each(size):
                        theirs = k.memory(data + row * row_stride + place * stride, dtype)
                        move(theirs, k.memory(room + (row * size + place) * 4, "float32"), place)

    def _read(self, port: View) -> None:
        k = self.k
        limits = k.load(port[Port.LIMITS])

        def move(theirs: View, ours: View, place: Expr) -> None:
            given = k.load(theirs[0])
            k.store(ours[0], number := k.convert(given, "float32"))
            with k.when(k.differ(limits, 0)):
                limit = k.peek(limits + place * 4, "float32")
                is_inside = (number >= 0) & (number < limit)
                whole = k.convert(k.convert(k.select(is_inside, number, 0), "int32"), given.dtype)
                self._require((limit <= 0) | (is_inside & k.same(whole, given)))

        self._require_type(port, INPUT_TYPES)
        self._copy(port, INPUT_TYPES, move)

    def _run(self, version: Expr) -> None:
        k, rows = self.k, self.rows.get()

        def replay(field: Gate, rows: Expr) -> None:
            job = k.memory(k.peek(self._word(field) + 8))
            steps = k.variable(k.word(1))
            with k.when(rows > (batch := k.load(job[Job.BATCH]))):
                steps.set((rows + batch - 1) / batch)
            for name, value in ((Job.NEXT, 0), (Job.DONE, 0), (Job.ROWS, rows)):
                k.write(job[name], value)
            k.write(job[Job.TICKETS], steps.get() * k.load(job[Job.TASKS]))
            k.call(self._word(Gate.DRIVER), self._word(field))

        with k.without_gil(rows > self._word(Gate.MOST_ROWS_WITH_GIL)):
            with k.when(k.differ(version, self._word(Gate.PREPARED))):
                replay(Gate.SETUP, k.word(1))
                k.write(k.table[Gate.PREPARED], version)
            replay(Gate.STEP, rows)

    def _find_outs(self) -> None:
        """Note each output's array in its port, and hold a reference to it in the result."""
        k = self.k
        are_several = self.ports - self.inputs > 1
        with k.when(are_several):
            self.result.set(k.api(Api.PyList_New, self.ports - self.inputs))
            self._require(k.differ(self.result.get(), 0), has_failed=True)
        for number, port in self._each_port(self.inputs, self.ports):
            given = k.load(k.arguments[k.index(number)])
            out = k.variable(given)
            with k.when(k.same(k.is_none(given), False)):
                k.api(Api.Py_IncRef, given)
            with k.when(k.is_none(given)):
                k.write(port[Port.ROWS], self.rows.get())
                shape = k.address(port[Port.ROWS + 1]) - self.row_axes.get() * 8
                out.set(k.new_array(k.load(port[Port.RANK]) + self.row_axes.get(), shape))
                self._require(k.differ(out.get(), 0), has_failed=True)
            k.write(port[Port.ARRAY], out.get())
            with k.when(are_several):
                k.api(Api.PyList_SetItem, self.result.get(), number - self.inputs, out.get())
            self.result.set(k.select(are_several, self.result.get(), out.get()))

    def _check_out(self, number: Expr, port: View) -> None:
        self._require(self.k.is_writeable(self.k.load(port[Port.ARRAY])))
        self._require_type(port, _OUTPUT_TYPES)
        for _, earlier in self._each_port(self.inputs, number):
            (start, stop), (other_start, other_stop) = self._extent(port), self._extent(earlier)
            self._require((stop <= other_start) | (other_stop <= start))

    def _extent(self, port: View) -> tuple[Expr, Expr]:
        k = self.k
        axes = (
            (self.rows.get(), k.load(port[Port.ROW_STRIDE])),
            (k.load(port[Port.SIZE]), k.load(port[Port.STRIDE])),
        )
        item_bytes = k.select(k.has_type(k.load(port[Port.TYPE]), "float64"), k.word(8), 4)
        return k.extent(k.peek(k.load(port[Port.ARRAY]) + DATA), axes, item_bytes)

    def _write(self, port: View) -> None:
        self._copy(port, _OUTPUT_TYPES, lambda theirs, ours, _: self.k.store(theirs[0], self.k.load(ours[0])))
