"""The builtin `check_arrays(*arrays)`, which checks a run's arrays and stores their addresses for its tasks.

It takes nanoseconds for each array, where Python takes a microsecond. It returns True, or else None for
anything unusual, which leaves Python to accept the arrays or to say what is wrong. After the `Api` words,
its table has the address of the run's header, and then an `ArraySpec` for each array.
"""

from typing import NamedTuple

from adamas.kernels.cpu.native import Word
from adamas.kernels.cpu.runtime.cpython import Api, Builtin
from adamas.kernels.cpu.runtime.plan_task import FIRST_ARRAY_BASE, Header
from adamas.kernels.language import Builder

# These stand in a shape for a length that differs from run to run.
ROW_COUNT, STEP_COUNT, ANY_LENGTH = -1, -2, -3


class ArraySpec(NamedTuple):
    """What one array must be. Its shape follows."""

    type_number: Word
    is_written: Word
    rank: Word


def check_arrays() -> Builder:
    k = Builtin()
    header, cursor = k.load_record(Header, k.peek(k.table)), k.variable(k.table + 8)
    steps = (header.rows + header.batch - 1) / header.batch
    for number in k.each(k.count):
        array, spec = k.object_argument(number), k.load_record(ArraySpec, cursor.get())
        shape = cursor.get() + 8 * len(spec)
        cursor.set(shape + 8 * spec.rank)
        k.require(k.is_array(array))
        k.require(k.same(k.rank(array), spec.rank) & k.same(k.type_number(array), spec.type_number))
        k.require(k.is_contiguous(array) & (k.is_writeable(array) | k.same(spec.is_written, 0)))
        for axis in k.each(spec.rank):
            length, wanted = k.axis(array, axis)[0], k.peek(shape + 8 * axis)
            for placeholder, actual in ((ANY_LENGTH, length), (STEP_COUNT, steps), (ROW_COUNT, header.rows)):
                wanted = k.select(k.same(wanted, placeholder), actual, wanted)
            k.require(k.same(length, wanted))
        k.store(k.memory(header.bases)[k.index(number) + FIRST_ARRAY_BASE], k.data(array))
    k.returns(k.new_reference(Api.TRUE))
    return k
