"""Matrix products over a whole batch, for matrices too large to stay in cache while rows go by.

A task owns one block of the result. For each slice of the depth it copies both operands into scratch
memory, which absorbs their order and strides, and multiplies the copies; then it runs the epilogue.
"""

from collections.abc import Callable

from adamas.kernels.cpu.chip import Chip, part
from adamas.kernels.cpu.frame import Frame
from adamas.kernels.cpu.tiles import (
    MAX_TILE_ROWS,
    Packed,
    alone_or_not,
    copy_block,
    multiply,
    panel_width,
    transpose_block,
)
from adamas.kernels.index import Count, Index, ceil_div, round_up
from adamas.kernels.language import Place

_SKEW = 16  # One cache line, so that the rows of a copy do not fall in the same cache sets.


def block_shape(chip: Chip, rows: int, columns: int, threads: int) -> tuple[int, int]:
    """A task's block: as large as fits in cache, since copying is shared by all of it, then shared out."""
    panel = panel_width(chip, columns)
    height, width = _even(rows, 144, 1), _even(columns, 128, panel)
    while ceil_div(rows, height) * ceil_div(columns, width) < threads and max(height, width) > 64:
        if width >= height and width > panel:
            width = round_up(width // 2, panel)
        else:
            height = ceil_div(height, 2)
    return height, width


def _even(total: int, most: int, unit: int) -> int:
    """The size of equal parts of at most about `most`."""
    return round_up(ceil_div(total, ceil_div(total, most)), unit)


def matmul(f: Frame) -> None:
    """`a @ b` or `a @ b.T`. With `splits`, the result has an axis of partial sums over parts of the depth."""
    a = f.anchor.inputs[0]
    depth, columns = a.shape[-1], f.anchor.shape[-1]
    left, right = f.input(0, (0, depth)), f.input(1)
    transposed = f.anchor.attrs["transposed"]
    _product(
        f,
        f.count(a, a.size // depth),
        columns,
        Index(depth),
        lambda row, step: left[row, step],
        lambda step, column: right[(column, step) if transposed else (step, column)],
        right_transposed=transposed,
    )


def outer_sum(f: Frame) -> None:
    """`a.T @ b`, where the depth is the rows."""
    a = f.anchor.inputs[0]
    rows, columns = f.anchor.shape
    left, right = f.input(0, (0, rows)), f.input(1, (0, columns))
    _product(
        f,
        Index(rows),
        columns,
        f.count(a, a.size // rows),
        lambda row, step: left[step, row],
        lambda step, column: right[step, column],
        left_transposed=True,
    )


def _product(
    f: Frame,
    rows: Index,
    columns: int,
    depth: Index,
    left: Callable[[Index, Index], Place],
    right: Callable[[Index, Index], Place],
    *,
    left_transposed: bool = False,
    right_transposed: bool = False,
) -> None:
    height, width = f.anchor.attrs["block"]
    splits = f.anchor.attrs["splits"]
    share = round_up(ceil_div(depth.high, splits), 8)
    deep = _even(min(share, depth.high), f.chip.l1_bytes // 2 // (4 * min(panel_width(f.chip, width), 32)), 8)

    split, down, across = f.tasks(splits, ceil_div(rows.high, height), ceil_div(columns, width))
    top, start, first_step = down * height, across * width, split * share
    own_rows, own_columns = part(rows, top, height), part(columns, start, width)
    own_depth = part(depth, first_step, share).known(1, share)

    room = round_up(height + MAX_TILE_ROWS, _SKEW)
    left_copy = f.scratch(deep, room, skew=_SKEW) if left_transposed else f.scratch(room, deep, skew=_SKEW)
    right_copy = Packed.of(f.scratch(*Packed.shape(f.chip, 1, deep, width)))
    sums = f.scratch(room, width, skew=_SKEW)
    accumulate = own_depth.high > deep

    def copy_operands(first: Index, count: Count) -> None:
        if left_transposed:
            copy_block(
                f, count, own_rows, lambda s, r: left(top + r, first + s), lambda s, r: left_copy[s, r]
            )
        else:
            copy_block(
                f, own_rows, count, lambda r, s: left(top + r, first + s), lambda r, s: left_copy[r, s]
            )
        (transpose_block if right_transposed else copy_block)(
            f,
            count,
            own_columns,
            lambda s, c: right(first + s, start + c),
            lambda s, c: right_copy.at(0, s, c),
        )

    def multiply_copies(first: Index, count: Count) -> None:
        copy_operands(first, count)
        multiply(
            f,
            own_rows,
            own_columns if columns > width else width,
            [count],
            left=lambda row, step: left_copy[(step, row) if left_transposed else (row, step)],
            right=lambda column, step: right_copy.at(0, step, column),
            result=lambda row, column: sums[row, column],
            accumulate=accumulate,
        )

    def multiply_in_place(first: Index, count: Count) -> None:
        """One row reads each number once, so a copy would only double its time."""
        whole, rest = divmod(columns, width)
        for own_width, bounds in [(width, (across, whole)), (rest, (across - whole, 1))][: 1 + bool(rest)]:
            with f.inside(bounds):
                multiply(
                    f,
                    1,
                    own_width,
                    [count],
                    left=lambda row, step: left(row, first + step),
                    right=lambda column, step: right(first + step, start + column),
                    result=lambda row, column: sums[row, column],
                    accumulate=accumulate,
                )

    with f.inside((top, rows)):
        if accumulate:
            for row in f.range(room):
                for at, lanes in f.vectors(width):
                    f.store(sums[row, at], f.literal(0, lanes=lanes))
        for all_rows in alone_or_not(f, rows):
            is_alone = all_rows == Index(1) and not right_transposed
            for first, count in f.blocks(own_depth, deep):
                (multiply_in_place if is_alone else multiply_copies)(first_step + first, count)
        for row in f.range(own_rows):
            for offset, column, lanes in f.vectors_from(start, width, columns):
                at = ((top + row) * splits + split) * columns + column
                f.fused.finish(at, lanes, f.load(sums[row, offset], lanes))
