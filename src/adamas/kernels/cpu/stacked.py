"""Products of two stacks of matrices.

Matrices that fit the cache are multiplied whole, and the left one is read in place, in either order. Larger
ones go block by block, as in `matmul`.
"""

from collections.abc import Iterator

from adamas.compiler.target import Placement
from adamas.kernels import stacks
from adamas.kernels.cpu.chip import LINE, part
from adamas.kernels.cpu.elementwise import vector_width
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.cpu.matmul import BlockProduct, Matrix
from adamas.kernels.cpu.tiles import Packed, multiply
from adamas.kernels.index import Index, ceil_div, round_up

_WHOLE_DEPTH = 256
_WORTH_PACKING = 32  # The fewest rows for which a copy of the right matrix repays itself.
_TASK_PRODUCTS = 1 << 18


def batched_matmul(f: CpuFrame) -> None:
    rows, depth, columns = stacks.lengths(f.anchor)
    height, width = f.anchor.attrs["block"]
    blocks = ceil_div(rows, height), ceil_div(columns, width)
    views = [stacks.operand(f, number) for number in (0, 1)]
    for number in _own(f, stacks.count(f) * (blocks[0] * blocks[1]), height * depth * width):
        matrix, down, across = number.digits((0, *blocks))
        left, right = (Matrix.in_stack(view, stacks.coordinates(f, matrix)) for view in views)
        first = matrix * (rows * columns)
        if blocks == (1, 1) and depth <= _WHOLE_DEPTH:
            _whole(f, left, right, first)
        else:
            block = Index(0), down, across
            BlockProduct(f, Index(rows), Index(depth), left, right, range(columns), block).run(first)


def _own(f: CpuFrame, count: Index, products: int) -> Iterator[Index]:
    """Yield this task's numbers below `count`, each of which takes so many multiplications."""
    if f.kernel.placement is not Placement.BATCH:
        yield from f.range(count)
        return
    each = ceil_div(_TASK_PRODUCTS, products)
    (task,) = f.tasks(ceil_div(count.high, each))
    for number in f.range(part(count, task * each, each)):
        yield (task * each + number).known(0, count.high - 1)


def _whole(f: CpuFrame, left: Matrix, right: Matrix, first: Index) -> None:
    rows, depth, columns = stacks.lengths(f.anchor)
    sums = Matrix(f.scratch(rows, round_up(columns, f.chip.lanes), skew=LINE))
    packed = None
    if right.is_transposed or rows >= _WORTH_PACKING:
        panels = packed = Packed.of(f.scratch(*Packed.shape(f.chip, 1, depth, columns)))
        right.copy(f, depth, columns, lambda step, column: panels.at(0, step, column))
    multiply(
        f,
        rows,
        columns,
        [depth],
        left=left,
        right=lambda column, step: packed.at(0, step, column) if packed else right(step, column),
        result=sums,
        is_right_padded=packed is not None,
    )
    for row in f.range(rows):
        for at, lanes in f.vectors(columns, vector_width(f)):
            f.fused.finish(first + row * columns + at, lanes, f.load(sums(row, at), lanes))
