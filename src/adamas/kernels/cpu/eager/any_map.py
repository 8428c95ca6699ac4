"""A formula over arrays whose sizes and strides come at run time, perhaps reduced, as a team's task.

A task is one block of three axes, at one place in the other axes. Vectors lie along the inner one, or along
the reduced one where that is the contiguous one. Each block of the reduced axis gives a partial result of its
own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum

from adamas.graph.value import MAX_RANK
from adamas.kernels.cpu.chip import Chip
from adamas.kernels.cpu.native import BIG, Task
from adamas.kernels.formulas import NUMBER, Formula
from adamas.kernels.functions import REDUCERS
from adamas.kernels.index import Index, minimum
from adamas.kernels.language import Builder, Expr

REDUCED, INNER, MIDDLE = range(3)
MOST_AXES = MAX_RANK + 4
SUM_VECTORS = 4  # Independent sums, to hide the latency of an addition.


class Map(IntEnum):
    """A task's arguments. For the result and then each operand, a stride for each axis follows, in bytes."""

    ADDRESSES = 0
    """Of the result, and of up to three operands. A number stands in place of its address."""
    AXES = 4
    LENGTHS = 5
    BLOCKS = LENGTHS + MOST_AXES
    STRIDES = BLOCKS + MOST_AXES


class Lie(Enum):
    """How an array's elements lie along a vector."""

    TOGETHER = 1
    REPEATED = 0
    APART = 2


@dataclass(frozen=True)
class Variant:
    formula: Formula
    lies: tuple[Lie, ...]
    """Of the result, and of each operand."""
    reducer: str | None
    vector_axis: int

    @property
    def fingerprint(self) -> bytes:
        rest = self.formula.operands, self.lies, self.reducer, self.vector_axis
        return self.formula.result.digest + repr(rest).encode()


def any_map(variant: Variant, chip: Chip) -> Builder:
    return _Generator(variant, chip).k


class _Generator:
    def __init__(self, variant: Variant, chip: Chip) -> None:
        k = self.k = Task(chip)
        self.variant, self.dtypes = variant, (variant.formula.result.dtype, *variant.formula.operands)
        self.strides = [[self._stride(n, Index(axis)) for axis in range(3)] for n in range(len(self.dtypes))]
        self.counts, starts = self._block()
        for middle in k.range(self.counts[MIDDLE]):
            line = self._moved(starts, MIDDLE, middle)
            if variant.vector_axis == REDUCED:
                for inner in k.range(self.counts[INNER]):
                    self._store(here := self._moved(line, INNER, inner), self._along(here))
                continue
            for inner, lanes in self._vectors(INNER):
                here = self._moved(line, INNER, inner)
                self._store(here, self._across(here, lanes) if variant.reducer else self._value(here, lanes))
        k.returns(k.word(0))

    def _stride(self, array: int, axis: Index) -> Expr:
        return self.k.load(self.k.arguments[axis + Map.STRIDES + array * MOST_AXES])

    def _block(self) -> tuple[list[Index], list[Expr]]:
        """Its length along each of the three axes, and where it starts in each array."""
        k, arguments, counts = self.k, self.k.arguments, self.k.stack(MOST_AXES)
        starts = [k.variable(k.load(arguments[Map.ADDRESSES + n])) for n in range(len(self.dtypes))]
        rest = k.variable(k.task)
        for axis in k.range(k.read(arguments[Map.AXES], 3, MOST_AXES)):
            length, block = (k.load(arguments[axis + field]) for field in (Map.LENGTHS, Map.BLOCKS))
            blocks, before = (length + block - 1) / block, rest.get()
            rest.set(before / blocks)
            number = before - rest.get() * blocks
            k.write(counts[axis], minimum(k.index(length - number * block), k.index(block)))
            for array, start in enumerate(starts):
                # Along the reduced axis, the result has one entry for each block.
                steps = number * (k.select(k.number(axis) > REDUCED, block, 1) if array == 0 else block)
                start.set(start.get() + steps * self._stride(array, axis))
        return [k.read(counts[axis], 1, BIG) for axis in range(3)], [start.get() for start in starts]

    def _moved(self, addresses: list[Expr], axis: int, steps: Index) -> list[Expr]:
        pairs = zip(addresses, self.strides, strict=True)
        return [address + self.k.number(steps) * strides[axis] for address, strides in pairs]

    def _widths(self) -> list[int]:
        lanes = self.k.chip.lanes
        is_wide = self.variant.reducer and Lie.APART not in self.variant.lies
        return [SUM_VECTORS * lanes, lanes, 1] if is_wide else [lanes, 1]

    def _vectors(self, axis: int) -> Iterator[tuple[Index, int]]:
        """The widest that fit, and then narrower ones."""
        count, done = self.counts[axis], Index(0)
        for lanes in self._widths():
            for number in self.k.range((count - done).known(0, BIG) // lanes):
                yield done + number * lanes, lanes
            done = count // lanes * lanes

    def _value(self, addresses: list[Expr], lanes: int) -> Expr:
        k, operands = self.k, []
        for array in range(1, len(addresses)):
            address, dtype, lie = addresses[array], self.dtypes[array], self.variant.lies[array]
            if dtype == NUMBER:
                operands.append(k.reinterpret(k.convert(address, "int32"), "float32"))
            elif lie is Lie.APART and lanes > 1:
                stride = self.strides[array][self.variant.vector_axis]
                operands.append(k.vector([k.peek(address + stride * lane, dtype) for lane in range(lanes)]))
            else:
                operands.append(k.load(k.memory(address, dtype)[0], lanes if lie is Lie.TOGETHER else 1))
        return k.widen(self.variant.formula.at(k, operands), lanes)

    def _store(self, addresses: list[Expr], value: Expr) -> None:
        k, dtype = self.k, self.dtypes[0]
        if value.lanes == 1 or self.variant.lies[0] is Lie.TOGETHER:
            k.store(k.memory(addresses[0], dtype)[0], value)
            return
        for lane in range(value.lanes):
            address = addresses[0] + self.strides[0][INNER] * lane
            k.store(k.memory(address, dtype)[0], k.shuffle(value, value, [lane]))

    def _across(self, addresses: list[Expr], lanes: int) -> Expr:
        k, (combine, identity) = self.k, REDUCERS[str(self.variant.reducer)]
        total = k.variable(k.literal(identity, lanes=lanes))
        for step in k.range(self.counts[REDUCED]):
            total.set(combine(total.get(), self._value(self._moved(addresses, REDUCED, step), lanes)))
        return total.get()

    def _along(self, addresses: list[Expr]) -> Expr:
        k, (combine, identity) = self.k, REDUCERS[str(self.variant.reducer)]
        totals = {lanes: k.variable(k.literal(identity, lanes=lanes)) for lanes in self._widths()}
        for step, lanes in self._vectors(REDUCED):
            value = self._value(self._moved(addresses, REDUCED, step), lanes)
            totals[lanes].set(combine(totals[lanes].get(), value))
        result = totals.pop(1)
        for lanes, total in totals.items():
            with k.when(k.number(self.counts[REDUCED]) >= lanes):
                result.set(combine(result.get(), k.fold(total.get(), combine)))
        return result.get()
