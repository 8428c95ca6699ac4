"""The builtin `check_arrays(*arrays)`, which checks a run's arrays and stores their addresses for its tasks.

It takes nanoseconds for each array, where Python takes a microsecond. It returns True, or else None for
anything unusual, which leaves Python to accept the arrays or to say what is wrong. After the `Api` words,
its table has the address of the run's header, and then a record of `SpecField` for each array.
"""

from enum import IntEnum

from adamas.graph.value import MAX_RANK
from adamas.kernels.cpu.runtime.cpython import Api, Builtin
from adamas.kernels.cpu.runtime.plan_task import FIRST_ARRAY_BASE, Header
from adamas.kernels.language import Builder, Expr

# These stand in a shape for a length that differs from run to run.
ROW_COUNT, STEP_COUNT, ANY_LENGTH = -1, -2, -3


class SpecField(IntEnum):
    TYPE_NUMBER = 0
    IS_WRITTEN = 1
    RANK = 2
    SHAPE = 3


SPEC_WORDS = SpecField.SHAPE + MAX_RANK + 1


def check_arrays() -> Builder:
    k = Builtin()

    def require(condition: Expr) -> None:
        with k.when(k.negate(condition)):
            k.returns_constant(Api.NONE)

    header = k.memory(k.load(k.table[len(Api)]))
    bases = k.memory(k.load(header[Header.BASES]))
    rows, batch = k.load(header[Header.ROWS]), k.load(header[Header.BATCH])
    steps = (rows + batch - 1) / batch
    for number in k.each(k.count):
        array = k.load(k.arguments[k.index(number)])
        spec = k.memory(k.address(k.table[k.index(number) * SPEC_WORDS + len(Api) + 1]))
        require(k.is_array(array))
        rank = k.rank(array)
        require(
            k.same(rank, k.load(spec[SpecField.RANK]))
            & k.same(k.type_number(array), k.load(spec[SpecField.TYPE_NUMBER]))
            & k.is_contiguous(array)
            & (k.is_writeable(array) | k.same(k.load(spec[SpecField.IS_WRITTEN]), 0))
        )
        for axis in k.each(rank):
            length, _ = k.axis(array, axis)
            wanted = k.load(spec[k.index(axis) + SpecField.SHAPE])
            for placeholder, actual in ((ANY_LENGTH, length), (STEP_COUNT, steps), (ROW_COUNT, rows)):
                wanted = k.select(k.same(wanted, placeholder), actual, wanted)
            require(k.same(length, wanted))
        k.store(bases[k.index(number) + FIRST_ARRAY_BASE], k.data(array))
    k.returns_constant(Api.TRUE)
    return k
