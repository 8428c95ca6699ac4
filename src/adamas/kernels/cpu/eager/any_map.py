"""The task that evaluates a formula over arrays of any size and strides, and may reduce the results.

The first three axes are called reduced, inner and middle. A task takes one block of those three, at one index
of all further axes. Vectors lie along the inner axis, or along the reduced one where that is the contiguous
one. Each block of the reduced axis gives a partial result of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, IntEnum

from adamas.graph.value import MAX_RANK
from adamas.kernels.cpu.chip import Chip
from adamas.kernels.cpu.native import BIG, Native
from adamas.kernels.formulas import NUMBER, Formula
from adamas.kernels.functions import reducer
from adamas.kernels.index import Index, minimum
from adamas.kernels.language import Builder, Expr

REDUCED, INNER, MIDDLE = range(3)
MAX_AXES = MAX_RANK + 4
SUM_VECTORS = 4
"""The number of independent sums in a reduction, which hide the latency of an addition."""


class MapField(IntEnum):
    """The words of the task's arguments."""

    ADDRESSES = 0
    """The addresses of the result and of up to three operands. An operand that is a number has its bits."""
    AXES = 4
    LENGTHS = 5
    BLOCKS = LENGTHS + MAX_AXES
    """The length of a block along each axis."""
    STRIDES = BLOCKS + MAX_AXES
    """For the result and then each operand, `MAX_AXES` strides in bytes."""


class Access(Enum):
    """How the elements of one vector lie in an array."""

    BROADCAST = 0
    CONTIGUOUS = 1
    STRIDED = 2


@dataclass(frozen=True)
class MapVariant:
    """All that is compiled into the task."""

    formula: Formula
    accesses: tuple[Access, ...]
    """One for the result, and one for each operand."""
    reducer: str | None
    vector_axis: int

    @property
    def fingerprint(self) -> bytes:
        settings = self.formula.operands, self.accesses, self.reducer, self.vector_axis
        return self.formula.result.digest + repr(settings).encode()


def any_map(variant: MapVariant, chip: Chip) -> Builder:
    return _Generator(variant, chip).k


class _Generator:
    """Wherever there is a list with an entry for each array, the result's comes first."""

    def __init__(self, variant: MapVariant, chip: Chip) -> None:
        k = self.k = Native()
        arguments, self.task, _worker = (k.argument() for _ in range(3))
        self.arguments, self.variant = k.memory(arguments), variant
        self.dtypes = (variant.formula.result.dtype, *variant.formula.operands)
        self.strides = [[self._stride(n, Index(axis)) for axis in range(3)] for n in range(len(self.dtypes))]
        self.vector_widths = [chip.lanes, 1]
        if variant.reducer and Access.STRIDED not in variant.accesses:
            self.vector_widths.insert(0, SUM_VECTORS * chip.lanes)

        self.lengths, starts = self._find_block()
        for middle in k.range(self.lengths[MIDDLE]):
            line = self._moved(starts, MIDDLE, middle)
            if variant.vector_axis == REDUCED:
                for inner in k.range(self.lengths[INNER]):
                    addresses = self._moved(line, INNER, inner)
                    self._store(addresses[0], self._reduce_along_vectors(addresses))
            else:
                compute = self._reduce_across_vectors if variant.reducer else self._evaluate
                for inner, lanes in self._vectors(INNER):
                    addresses = self._moved(line, INNER, inner)
                    self._store(addresses[0], compute(addresses, lanes))
        k.returns(k.word(0))

    def _stride(self, array: int, axis: Index) -> Expr:
        return self.k.load(self.arguments[axis + MapField.STRIDES + array * MAX_AXES])

    def _find_block(self) -> tuple[list[Index], list[Expr]]:
        """Return the block's length along each of the first three axes, and its address in each array."""
        k, arguments, lengths = self.k, self.arguments, self.k.stack(MAX_AXES)
        starts = [k.variable(k.load(arguments[MapField.ADDRESSES + n])) for n in range(len(self.dtypes))]
        # The task's number has a digit for each axis, which is the number of its block along that axis.
        digits = k.variable(self.task)
        for axis in k.range(k.read(arguments[MapField.AXES], 3, MAX_AXES)):
            length, block = (k.load(arguments[axis + at]) for at in (MapField.LENGTHS, MapField.BLOCKS))
            blocks, remaining = (length + block - 1) / block, digits.get()
            digits.set(remaining / blocks)
            number = remaining - digits.get() * blocks
            k.write(lengths[axis], minimum(k.index(length - number * block), k.index(block)))
            for array, start in enumerate(starts):
                # Along the reduced axis, the result has one entry for each block.
                spacing = k.select(k.number(axis) > REDUCED, block, 1) if array == 0 else block
                start.set(start.get() + number * spacing * self._stride(array, axis))
        return [k.read(lengths[axis], 1, BIG) for axis in range(3)], [start.get() for start in starts]

    def _moved(self, addresses: list[Expr], axis: int, steps: Index) -> list[Expr]:
        pairs = zip(addresses, self.strides, strict=True)
        return [address + self.k.number(steps) * strides[axis] for address, strides in pairs]

    def _vectors(self, axis: int) -> Iterator[tuple[Index, int]]:
        """Cover an axis with the widest vectors that fit, and yield each vector's start and lanes."""
        length, done = self.lengths[axis], Index(0)
        for lanes in self.vector_widths:
            for number in self.k.range((length - done).known(0, BIG) // lanes):
                yield done + number * lanes, lanes
            done = length // lanes * lanes

    def _evaluate(self, addresses: list[Expr], lanes: int) -> Expr:
        k, operands = self.k, []
        for array in range(1, len(addresses)):
            address, dtype, access = addresses[array], self.dtypes[array], self.variant.accesses[array]
            if dtype == NUMBER:
                operands.append(k.reinterpret(k.convert(address, "int32"), "float32"))
            elif access is Access.STRIDED and lanes > 1:
                stride = self.strides[array][self.variant.vector_axis]
                operands.append(k.vector([k.peek(address + stride * lane, dtype) for lane in range(lanes)]))
            else:
                operands.append(
                    k.load(k.memory(address, dtype)[0], lanes if access is Access.CONTIGUOUS else 1)
                )
        return k.widen(self.variant.formula.at(k, operands), lanes)

    def _store(self, address: Expr, value: Expr) -> None:
        k, dtype = self.k, self.dtypes[0]
        if value.lanes == 1 or self.variant.accesses[0] is Access.CONTIGUOUS:
            k.store(k.memory(address, dtype)[0], value)
            return
        for lane in range(value.lanes):
            place = k.memory(address + self.strides[0][INNER] * lane, dtype)[0]
            k.store(place, k.shuffle(value, value, [lane]))

    def _reduce_across_vectors(self, addresses: list[Expr], lanes: int) -> Expr:
        """Reduce where each lane belongs to a different result."""
        k = self.k
        combine, identity = reducer(str(self.variant.reducer), self.dtypes[0])
        total = k.variable(k.literal(identity, self.dtypes[0], lanes))
        for step in k.range(self.lengths[REDUCED]):
            total.set(combine(total.get(), self._evaluate(self._moved(addresses, REDUCED, step), lanes)))
        return total.get()

    def _reduce_along_vectors(self, addresses: list[Expr]) -> Expr:
        """Reduce where all lanes belong to the same result."""
        k = self.k
        combine, identity = reducer(str(self.variant.reducer), self.dtypes[0])
        totals = {
            lanes: k.variable(k.literal(identity, self.dtypes[0], lanes)) for lanes in self.vector_widths
        }
        for step, lanes in self._vectors(REDUCED):
            value = self._evaluate(self._moved(addresses, REDUCED, step), lanes)
            totals[lanes].set(combine(totals[lanes].get(), value))
        result = totals.pop(1)
        for lanes, total in totals.items():
            with k.when(k.number(self.lengths[REDUCED]) >= lanes):
                result.set(combine(result.get(), k.fold(total.get(), combine)))
        return result.get()
