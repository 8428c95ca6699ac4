"""The passes of a merge sort, on any device. `compiler/sorting.py` describes their layout."""

from adamas.compiler.sorting import FIRST_RUN
from adamas.graph.value import parameter
from adamas.kernels.frame import BaseFrame
from adamas.kernels.index import Count, Index, ceil_div, minimum
from adamas.kernels.language import Expr

_PIECE = 32
"""How many positions of a merged run one worker writes, after searching for where they start."""


def _key(f: BaseFrame, line: Index, position: Index) -> Expr:
    """Load an element as an integer of the same order, so that NaN and both zeros need no further care."""
    length = f.anchor.inputs[0].shape[-1]
    x = f.load(f.input(0, (0, length))[line, minimum(position, length - 1)])
    if x.dtype == "float32":
        size = f.reinterpret(abs(x), "int32")
        x = f.select(f.apply("equal", x, x), f.select(x < 0, 0 - size, size), 2**31 - 1)
    elif x.dtype != "int64":
        x = f.convert(x, "int32")
    return x ^ -1 if f.anchor.attrs["descending"] else x


def sort_runs(f: BaseFrame) -> None:
    """Find each element's place in its run by counting the elements that go before it."""
    length, (runs, kept) = f.anchor.inputs[0].shape[-1], f.anchor.shape[2:]
    size, result = min(FIRST_RUN, length), f.output((0, kept))
    one, zero = f.literal(1, "int32"), f.literal(0, "int32")
    for at, _ in f.elements(parameter("runs", f.anchor.shape[:3]), 1, size * size):
        line, run = divmod(at, runs)
        first = run * size
        real = minimum(length - first, size)
        for place in f.range(kept):
            f.store(result[at, place], f.literal(length, "int32"))
        for own in f.range(real):
            key, before = _key(f, line, first + own), f.variable(zero)
            for other in f.range(real):
                other_key = _key(f, line, first + other)
                wins_tie = f.apply("equal", other_key, key) & (f.number(other) < f.number(own))
                before.set(before.get() + f.select((other_key < key) | wins_tie, one, zero))
            place = f.index(before.get(), 0, size - 1)
            with f.inside((place, kept)):
                f.store(result[at, place], f.number(first + own, "int32"))


def merge_runs(f: BaseFrame) -> None:
    """Merge neighbouring runs by the *merge path* method, in pieces that do not depend on one another."""
    keys, order = f.anchor.inputs
    length, (old_runs, old_kept), (runs, kept) = keys.shape[-1], order.shape[2:], f.anchor.shape[2:]
    pieces = ceil_div(kept, _PIECE)
    for at, _ in f.elements(parameter("pieces", (*f.anchor.shape[:3], pieces)), 1, 4 * _PIECE):
        line, run, piece = at.digits((0, runs, pieces))

        def entry(side: int, place: Count) -> Expr:
            """Load a position from the left or the right run, or give `length` past its end."""
            old_run = 2 * run + side
            where = line, minimum(old_run, old_runs - 1), minimum(place, old_kept - 1)
            exists = (f.number(place) < old_kept) & (f.number(old_run) < old_runs)
            return f.select(exists, f.load(f.input(1, (0, old_runs, old_kept))[where]), length)

        def goes_first(left: Expr, right: Expr) -> Expr:
            left_key, right_key = (_key(f, line, f.index(each, 0, length)) for each in (left, right))
            return (right >= length) | ((left < length) & (left_key <= right_key))

        # Search, one bit at a time, for how many of the earlier pieces' positions came from the left run.
        done, from_left = piece * _PIECE, f.variable(f.literal(0, "int64"))
        bits = ((pieces - 1) * _PIECE).bit_length()
        for bit in f.range(bits):
            trial = from_left.get() + (f.literal(1 << bits - 1, "int64") >> f.number(bit))
            is_possible = trial <= f.number(done)
            rest = f.select(is_possible, f.number(done) - trial, 0)
            fits = goes_first(entry(0, f.index(trial - 1)), entry(1, f.index(rest)))
            from_left.set(f.select(is_possible & fits, trial, from_left.get()))
        for step in f.range(minimum(kept - done, _PIECE)):
            used = from_left.get()
            left, right = entry(0, f.index(used)), entry(1, f.index(f.number(done + step) - used))
            is_left = goes_first(left, right)
            f.store(f.output((0, runs, kept))[line, run, done + step], f.select(is_left, left, right))
            from_left.set(f.select(is_left, used + 1, used))


GENERATORS = {generator.__name__: generator for generator in (sort_runs, merge_runs)}
