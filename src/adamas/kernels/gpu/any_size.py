"""The GPU's kernels for tensors. Sizes and strides are int32 arguments, so a new shape compiles nothing."""

from dataclasses import dataclass

from adamas.graph.value import MAX_SIZE
from adamas.kernels.formulas import NUMBER, Formula
from adamas.kernels.functions import reducer
from adamas.kernels.gpu.frame import Grid
from adamas.kernels.gpu.limits import Limits
from adamas.kernels.gpu.tiles import Operand, Tile, products
from adamas.kernels.index import Index
from adamas.kernels.language import Buffer, Expr, Place


class _AnySize(Grid):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits, 1)
        (self.group,) = self.groups(MAX_SIZE + 1)

    def argument(self) -> Expr:
        """Declare an unsigned argument, whose sums wrap round to the right place even if it is negative."""
        return self.number(self.scalar(-MAX_SIZE - 1, MAX_SIZE), "uint32")

    def place(self, buffer: Buffer, offset: Expr) -> Place:
        return Place(buffer, self.index(offset, 0, MAX_SIZE))


@dataclass(frozen=True)
class MapKernel:
    """A kernel that evaluates a formula, and may reduce it, with a thread for each result.

    Its buffers are the result and each operand that is an array. Its arguments are the count of results, the
    length of each axis from the innermost, and for the result and each operand its offset and strides, or
    else its bits. A reduction adds the reduced length, and each array's stride along it.
    """

    formula: Formula
    axes: int
    reducer: str | None = None
    parts_axis: int = 0
    """The axis of partial results. Part `p` of `n` takes every `n`-th term from `p` on."""

    def generate(self, limits: Limits) -> Grid:
        k = _AnySize(limits)
        dtypes = self.formula.result.dtype, *self.formula.operands
        buffers = {number: k.buffer(dtype) for number, dtype in enumerate(dtypes) if dtype != NUMBER}
        count, *lengths = (k.argument() for _ in range(1 + self.axes))
        thread = k.number(k.group, "uint32") * k.thread_count + k.number(k.threads(k.thread_count), "uint32")
        rest, coordinates = thread, []
        for length in lengths[:-1]:
            quotient = rest / length
            coordinates.append(rest - quotient * length)
            rest = quotient
        coordinates.append(rest)
        offsets = []
        for number in range(len(dtypes)):
            offset = k.argument()
            for coordinate in coordinates if number in buffers else ():
                offset += coordinate * k.argument()
            offsets.append(offset)

        def value(at: list[Expr]) -> Expr:
            operands = [
                k.load(k.place(buffers[n], at[n])) if n in buffers else k.reinterpret(at[n], "float32")
                for n in range(1, len(dtypes))
            ]
            return self.formula.at(k, operands)

        if self.reducer is None:
            with k.when(thread < count):
                k.store(k.place(buffers[0], offsets[0]), value(offsets))
            return k
        depth, *strides = (k.argument() for _ in range(1 + len(dtypes)))
        part, parts = coordinates[self.parts_axis], lengths[self.parts_axis]
        combine, identity = reducer(self.reducer, dtypes[0])
        with k.when(thread < count):
            total = k.variable(k.literal(identity, dtypes[0]))
            for step in k.range(k.index((depth - part + parts - 1) / parts, 0, MAX_SIZE)):
                skipped = k.number(step, "uint32") * parts
                at = [offset + skipped * stride for offset, stride in zip(offsets, strides, strict=True)]
                total.set(combine(total.get(), value(at)))
            k.store(k.place(buffers[0], offsets[0]), total.get())
        return k


@dataclass(frozen=True)
class MatmulKernel:
    """A kernel that multiplies matrices. Its buffers are (left, right, result).

    Its arguments are (rows, columns, depth), and then an offset and two strides for each buffer. An operand's
    stride along the depth comes second.
    """

    tile: Tile
    along_depth: tuple[bool, bool]
    """For each operand, whether its stride along the depth is the smaller. Loads follow the smaller one."""

    def generate(self, limits: Limits) -> Grid:
        k, tile = _AnySize(limits), self.tile
        buffers = [k.buffer("float32") for _ in range(3)]
        rows, columns, depth = (k.scalar(1, MAX_SIZE) for _ in range(3))
        layouts = [[k.argument() for _ in range(3)] for _ in buffers]

        def at(number: int, first: Index, second: Index) -> Place:
            offset, first_stride, second_stride = layouts[number]
            return k.place(
                buffers[number],
                offset
                + k.number(first, "uint32") * first_stride
                + k.number(second, "uint32") * second_stride,
            )

        def operand(number: int, extent: Index) -> Operand:
            return Operand(
                lambda outer, step: (at(number, outer, step), []), extent, self.along_depth[number], 1
            )

        group = k.number(k.group, "uint32")
        tiles_across = k.number((columns + tile.columns - 1) // tile.columns, "uint32")
        tile_row = group / tiles_across
        top = k.index(tile_row * tile.rows, 0, MAX_SIZE)
        start = k.index((group - tile_row * tiles_across) * tile.columns, 0, MAX_SIZE)
        sides = (operand(0, rows), top), (operand(1, columns), start)
        for row, column, result in products(k, tile, *sides, (Index(0), depth, depth), 1):
            k.store(at(2, row, column), result)
        return k
