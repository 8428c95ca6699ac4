"""The builtin `run_plan(*arrays)`, which checks a run's arrays and runs a plan in one call from Python.

Checking takes it nanoseconds for each array, where Python takes a microsecond. It returns True, or else None
for anything unusual, which leaves Python to accept the arrays or to say what is wrong.
"""

from typing import NamedTuple

from adamas.kernels.cpu.native import Word
from adamas.kernels.cpu.runtime.cpython import Api, Builtin
from adamas.kernels.cpu.runtime.plan_task import FIRST_ARRAY_BASE, Header, run_steps
from adamas.kernels.language import Builder

# These stand in a shape for a length that differs from run to run.
ROW_COUNT, STEP_COUNT, ANY_LENGTH = -1, -2, -3


class RunTable(NamedTuple):
    """The function's table. An `ArraySpec` for each array follows it."""

    options: Word
    """The address of the `RunOptions`, which the caller sets before each call."""
    pool: Word
    run_job: Word
    run_task: Word
    setup_header: Word
    step_header: Word


class RunOptions(NamedTuple):
    rows: Word = 0
    threads: Word = 0
    runs_setup: Word = 0
    releases_gil: Word = 0


class ArraySpec(NamedTuple):
    """What one array must be. Its shape follows."""

    type_number: Word
    is_written: Word
    rank: Word


def run_plan() -> Builder:
    k = Builtin()
    table = k.load_record(RunTable, k.table)
    options, header = k.load_record(RunOptions, table.options), k.load_record(Header, table.step_header)
    steps, cursor = (options.rows + header.batch - 1) / header.batch, k.variable(k.table + 8 * len(table))
    for number in k.each(k.count):
        array, spec = k.object_argument(number), k.load_record(ArraySpec, cursor.get())
        shape = cursor.get() + 8 * len(spec)
        cursor.set(shape + 8 * spec.rank)
        k.require(k.is_array(array))
        k.require(k.same(k.rank(array), spec.rank) & k.same(k.type_number(array), spec.type_number))
        k.require(k.is_contiguous(array) & (k.is_writeable(array) | k.same(spec.is_written, 0)))
        for axis in k.each(spec.rank):
            length, wanted = k.axis(array, axis)[0], k.peek(shape + 8 * axis)
            for placeholder, actual in ((ANY_LENGTH, length), (STEP_COUNT, steps), (ROW_COUNT, options.rows)):
                wanted = k.select(k.same(wanted, placeholder), actual, wanted)
            k.require(k.same(length, wanted))
        k.store(k.memory(header.bases)[k.index(number) + FIRST_ARRAY_BASE], k.data(array))
    scheduler = table.run_job, table.run_task, table.pool, options.threads
    with k.without_gil(options.releases_gil > 0):
        with k.when(options.runs_setup > 0):
            run_steps(k, table.setup_header, k.word(1), *scheduler)
        run_steps(k, table.step_header, options.rows, *scheduler)
    k.returns(k.new_reference(Api.TRUE))
    return k
