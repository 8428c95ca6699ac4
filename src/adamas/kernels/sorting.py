"""The passes of a merge sort, on any device. `compiler/sorting.py` describes their layout."""

from itertools import combinations

from adamas.compiler.sorting import FIRST_RUN, NO_ENTRY
from adamas.graph.value import parameter
from adamas.kernels.frame import BaseFrame
from adamas.kernels.index import Index, ceil_div, minimum
from adamas.kernels.language import Expr

_PIECE = 64
"""How many entries of a merged run one worker writes, after searching for where they start."""


def _entry(f: BaseFrame, line: Index, position: Index) -> Expr:
    """Load an element as an entry. Its key is an integer of the same order, with one zero and one NaN."""
    length = f.anchor.inputs[0].shape[-1]
    x = f.load(f.input(0, (0, length))[line, minimum(position, length - 1)])
    if x.dtype == "float32":
        size = f.reinterpret(abs(x), "int32")
        x = f.select(f.apply("equal", x, x), f.select(x < 0, 0 - size, size), 2**31 - 1)
    key = f.convert(x, "int64") ^ -1 if f.anchor.attrs["descending"] else f.convert(x, "int64")
    return f.select(f.number(position) < length, key * 2**32 + f.number(position), NO_ENTRY)


def sort_runs(f: BaseFrame) -> None:
    """Find each entry's place in its run by counting the entries that go before it."""
    size, (runs, kept) = min(FIRST_RUN, f.anchor.inputs[0].shape[-1]), f.anchor.shape[2:]
    for at, _ in f.elements(parameter("runs", f.anchor.shape[:3]), 1, size * size):
        line, run = divmod(at, runs)
        entries = [_entry(f, line, run * size + n) for n in range(size)]
        places = [f.literal(n, "int32") for n in range(size)]
        for first, second in combinations(range(size), 2):
            swaps = f.convert(entries[second] < entries[first], "int32")
            places[first], places[second] = places[first] + swaps, places[second] - swaps
        for entry, counted in zip(entries, places, strict=True):
            place = f.index(counted, 0, size - 1) if size > 1 else Index(0)
            with f.inside((place, kept)):
                f.store(f.output((0, kept))[at, place], entry)


def merge_runs(f: BaseFrame) -> None:
    """Merge neighbouring runs by the *merge path* method, in pieces that do not depend on one another."""
    (old_runs, old_kept), (runs, kept) = f.anchor.inputs[0].shape[2:], f.anchor.shape[2:]
    pieces = ceil_div(kept, _PIECE)
    for at, _ in f.elements(parameter("pieces", (*f.anchor.shape[:3], pieces)), 1, 4 * _PIECE):
        line, run, piece = at.digits((0, runs, pieces))

        def entry(side: int, place: Expr) -> Expr:
            """Load from the left or the right run, or give `NO_ENTRY` past its end."""
            old_run = 2 * run + side
            where = line, minimum(old_run, old_runs - 1), minimum(f.index(place), old_kept - 1)
            exists = (place < old_kept) & (f.number(old_run) < old_runs)
            return f.select(exists, f.load(f.input(0, (0, old_runs, old_kept))[where]), NO_ENTRY)

        # Search, one bit at a time, for how many of the earlier pieces' entries came from the left run.
        done, from_left = piece * _PIECE, f.variable(f.literal(0, "int64"))
        bits = ((pieces - 1) * _PIECE).bit_length()
        for bit in f.range(bits):
            trial = from_left.get() + (f.literal(1 << bits - 1, "int64") >> f.number(bit))
            is_possible = trial <= f.number(done)
            fits = entry(0, trial - 1) <= entry(1, f.select(is_possible, f.number(done) - trial, 0))
            from_left.set(f.select(is_possible & fits, trial, from_left.get()))
        for step in f.range(minimum(kept - done, _PIECE)):
            used = from_left.get()
            left, right = entry(0, used), entry(1, f.number(done + step) - used)
            f.store(f.output((0, runs, kept))[line, run, done + step], f.select(left <= right, left, right))
            from_left.set(used + f.convert(left <= right, "int64"))


GENERATORS = {generator.__name__: generator for generator in (sort_runs, merge_runs)}
