"""The builtin `call(*arguments)`, which makes a whole call of a small function under `jit` in native code.

One function serves every step, since its table describes the step. It returns a list of new arrays. It holds
the GIL from its last guard to its end, so it needs no lock: no other thread can see or touch the weights.

For anything unusual, a step that fails included, it returns None with nothing changed, and Python takes over.
"""

from collections.abc import Iterator
from typing import NamedTuple

from adamas.kernels.cpu.native import Native, Record, Word
from adamas.kernels.cpu.runtime.cpython import FLOAT_VALUE, TYPE, Api, Builtin
from adamas.kernels.cpu.runtime.plan_task import run_steps
from adamas.kernels.language import Builder, Expr

_CONVERTED_TYPES = ("float64", "int64", "int32", "uint8")


class CallTable(NamedTuple):
    """The function's table. The first five fields each hold the address of a count and that many records."""

    arguments: Word
    results: Word
    guards: Word
    stores: Word
    scalars: Word
    failure: Word
    """The address of the float32 in which the step says which requirement failed, or 0."""
    versions: Word
    """The Python iterator that gives new version numbers."""
    pool: Word
    threads: Word
    run_job: Word
    run_task: Word
    setup_header: Word
    step_header: Word


class CallArray(NamedTuple):
    type_number: Word
    rank: Word
    shape: Word
    """The address of its lengths."""
    size: Word
    base: Word
    """Where the kernels look for its address."""
    buffer: Word
    """For a float32 argument, the address of room to convert another type into. Otherwise 0."""


class CallGuard(NamedTuple):
    """Two Python objects: a function of no arguments, and what it must return."""

    read: Word
    expected: Word


class CallStore(NamedTuple):
    clock: Word
    readable_clock: Word
    is_written: Word
    setup_version: Word = -1
    """The version with which the plan's setup last ran."""


class CallScalar(NamedTuple):
    """One of the scalars of one use of a step counter."""

    counter: Word
    """The address of the counter's count. The first and the stop of the steps that `values` has follow it."""
    values: Word
    """The address of a word for each of those steps, which begins with the scalar."""
    is_first: Word
    use: Word
    base: Word


def call() -> Builder:
    k = Builtin()
    table = k.load_record(CallTable, k.table)
    k.require(k.same(k.count, k.peek(table.arguments)))
    _allocate_results(k, table)
    for _, guard in _records(k, CallGuard, table.guards):
        found = k.api(Api.PyObject_CallNoArgs, k.load(guard.read))
        k.require(k.differ(found, 0), raises=True)
        k.api(Api.Py_DecRef, found)
        k.require(k.same(found, k.load(guard.expected)))

    # From here on no Python code can run.
    for number, argument in _records(k, CallArray, table.arguments):
        _bind_argument(k, CallArray._make(map(k.load, argument)), k.object_argument(number))
    for number, result in _records(k, CallArray, table.results):
        array = k.api(Api.PyList_GetItem, k.result.get(), number)
        k.store(k.memory(k.load(result.base))[0], k.data(array))
    for _, scalar in _records(k, CallScalar, table.scalars):
        count, start, stop = (k.peek(k.load(scalar.counter) + 8 * word) for word in range(3))
        step = count + k.load(scalar.use)
        k.require((step >= start) & (step < stop))
        k.store(k.memory(k.load(scalar.base))[0], k.load(scalar.values) + 8 * (step - start))
    _run(k, table)
    with k.when(k.differ(table.failure, 0)):
        k.require(k.same(k.peek(table.failure, "float32"), 0))
    _commit(k, table)
    k.returns(k.result.get())
    return k


def _records(k: Native, record: type[Record], address: Expr) -> Iterator[tuple[Expr, Record]]:
    """Emit a loop that yields the number of each record, and the places of its fields."""
    for number in k.each(k.peek(address)):
        yield number, k.places(record, address + 8, number)


def _allocate_results(k: Builtin, table: CallTable) -> None:
    k.result.set(k.api(Api.PyList_New, k.peek(table.results)))
    k.require(k.differ(k.result.get(), 0), raises=True)
    for number, result in _records(k, CallArray, table.results):
        array = k.new_array(k.load(result.rank), k.load(result.shape), k.load(result.type_number))
        k.api(Api.PyList_SetItem, k.result.get(), number, array)


def _bind_argument(k: Builtin, wanted: CallArray, given: Expr) -> None:
    """Point the kernels at an argument, or at a float32 copy of it."""
    base, converted = k.memory(wanted.base)[0], k.memory(wanted.buffer, "float32")
    k.store(base, wanted.buffer)
    is_float = k.same(k.peek(given + TYPE), k.constant(Api.FLOAT))
    with k.when(is_float):
        k.require(k.same(wanted.rank, 0) & k.differ(wanted.buffer, 0))
        k.store(converted[0], k.convert(k.peek(given + FLOAT_VALUE, "float64"), "float32"))
    with k.when(k.negate(is_float)):
        k.require(k.is_array(given))
        k.require(k.same(k.rank(given), wanted.rank) & k.is_contiguous(given))
        for axis in k.each(wanted.rank):
            k.require(k.same(k.axis(given, axis)[0], k.peek(wanted.shape + 8 * axis)))
        type_number, data = k.type_number(given), k.data(given)
        is_bound = k.variable(k.same(type_number, wanted.type_number))
        with k.when(is_bound.get()):
            k.store(base, data)
        for dtype in _CONVERTED_TYPES:
            with k.when(k.is_type(type_number, dtype) & k.differ(wanted.buffer, 0)):
                for index in k.range(k.index(wanted.size, 0)):
                    k.store(converted[index], k.convert(k.load(k.memory(data, dtype)[index]), "float32"))
                is_bound.set(k.literal(True, "bool"))
        k.require(is_bound.get())


def _run(k: Builtin, table: CallTable) -> None:
    """Run the step, after its setup if any weights have changed. Decline while any are being written."""
    is_stale = k.variable(k.literal(False, "bool"))
    for _, store in _records(k, CallStore, table.stores):
        version = k.peek(k.load(store.clock))
        k.require(k.same(version, k.peek(k.load(store.readable_clock))))
        is_stale.set(is_stale.get() | k.differ(version, k.load(store.setup_version)))
    scheduler = table.run_job, table.run_task, table.pool, table.threads
    with k.when(is_stale.get() & k.differ(table.setup_header, 0)):
        run_steps(k, table.setup_header, k.word(1), *scheduler)
        for _, store in _records(k, CallStore, table.stores):
            k.store(store.setup_version, k.peek(k.load(store.clock)))
    run_steps(k, table.step_header, k.word(1), *scheduler)


def _commit(k: Builtin, table: CallTable) -> None:
    """Count the step, and give the weights that it wrote a new version."""
    for _, scalar in _records(k, CallScalar, table.scalars):
        k.add_to(k.memory(k.load(scalar.counter))[0], k.load(scalar.is_first))
    for _, store in _records(k, CallStore, table.stores):
        with k.when(k.differ(k.load(store.is_written), 0)):
            number = k.api(Api.PyIter_Next, table.versions)
            version = k.api(Api.PyLong_AsLongLong, number)
            k.api(Api.Py_DecRef, number)
            k.store(k.memory(k.load(store.clock))[0], version)
            k.store(k.memory(k.load(store.readable_clock))[0], version)
