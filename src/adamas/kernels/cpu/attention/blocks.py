"""Reading attention's operands in blocks, and turning a panel of products into scores.

A *panel* is the few vectors of queries that a register tile spans. Keys that are hidden from every query are
trimmed from both ends of a sequence, so padding costs next to nothing.
"""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from operator import and_

from adamas.graph import counter
from adamas.kernels.cpu.attention.operands import Head, Operands, Span
from adamas.kernels.cpu.chip import Chip, part
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.cpu.tiles import MAX_TILE_ROWS, multiply, panel_width, transpose_block
from adamas.kernels.fused import seed_bits
from adamas.kernels.index import Index, at_least_zero, even_part, minimum, round_up
from adamas.kernels.language import Expr, Place, View


def panel_of(chip: Chip, queries: int) -> int:
    """Return the width of panel that covers the queries most cheaply. A tile of one vector is slower."""
    costs = {1: 1.3, 2: 1.0, 3: 1.0, **({4: 0.98} if chip.registers >= 32 else {})}
    return chip.lanes * min(costs, key=lambda n: round_up(queries, n * chip.lanes) * costs[n])


def tile_height(chip: Chip, columns: int) -> int:
    """Return the rows of a tile: a power of two, which divides the usual depths and a causal panel's keys."""
    vectors = panel_width(chip, columns) // chip.lanes
    return MAX_TILE_ROWS if (MAX_TILE_ROWS + 1) * vectors < chip.registers else MAX_TILE_ROWS // 2


class Blocks(Operands):
    """The scratch memory that holds a block of the operands."""

    def __init__(self, f: CpuFrame, most_queries: int, most_keys: int) -> None:
        super().__init__(f)
        a, terms = self.given, self.terms
        self.panel = panel_of(f.chip, self.queries)
        self.height = tile_height(f.chip, self.panel)
        self.vectors = range(0, self.panel, self.lanes)
        """Where each vector of a panel starts."""
        self.query_block = even_part(self.queries, round_up(most_queries, self.panel), self.panel)
        self.has_one_block = self.keys <= most_keys
        self.key_block = self.keys if self.has_one_block else even_part(self.keys, most_keys, 8)

        self.key_terms = [x for x in terms if x.shape[2] == 1]
        self.query_masks = [x for x in a.masks if x.shape[2] > 1 and x.shape[3] == 1]
        self.pair_terms = [x for x in terms if x not in (*self.key_terms, *self.query_masks)]

        self.lines = self.key_block + MAX_TILE_ROWS
        """The lines of scratch for a block of keys, which has room for a last tile."""
        self.packed_keys = f.scratch(self.lines, self.depth)
        self.packed_values = f.scratch(self.lines, self.value_depth)
        self._offsets = f.scratch(self.lines)
        if self.pair_terms:
            self._by_query = f.scratch(self.panel, round_up(self.lines, 8))
            self._pairs = f.scratch(self.lines, self.panel)
        if a.seeds is not None:
            self._seeds = f.scratch(self.query_block)

    def query_span(self, block: Index) -> Span:
        start = block * self.query_block
        return Span(start, part(self.queries, start, self.query_block))

    def panels(self, count: Index) -> Iterator[Index]:
        """Yield where each panel starts within a block that has this many queries."""
        for number in self.f.range((count + self.panel - 1) // self.panel):
            yield number * self.panel

    # What is hidden

    def is_real(self, head: Head, query: Index) -> Expr:
        """Return whether the masks of the queries alone, of which there must be some, let this one see."""
        places = (self.view(mask)[head.row, head.number, query, 0] for mask in self.query_masks)
        return reduce(and_, map(self.f.load, places))

    def real_queries(self, head: Head, queries: Span) -> Index:
        """Return how many queries of a block come before its trailing padding."""
        if not self.query_masks:
            return queries.count
        return self.trimmed(queries, lambda query: self.is_real(head, query))[1]

    def key_blocks(self, head: Head, queries: Span, within: Span) -> Iterator[Span]:
        """Yield the blocks of keys `within` a span that these queries may see. A lone one may be empty."""
        f, start, count = self.f, within.start, within.count
        if self.given.is_causal:
            count = at_least_zero(minimum(count, queries.start + queries.count - start))
        if self.key_terms:
            first, stop = self.trimmed(
                Span(start, count), lambda key: self.bias_and_is_seen(self.key_terms, head, 0, key)[1]
            )
            start, count = start + first, (stop - first).known(0, count.high)
        if count.high <= self.key_block:
            yield Span(start, count)
            return
        for at, length in f.blocks(count, self.key_block):
            yield Span(start + at, length.known(1, self.key_block))

    def seen_keys(self, keys: Span, first_query: Index) -> Index:
        """Return how many keys of a block the panel from `first_query` may see."""
        if not self.given.is_causal:
            return keys.count
        return at_least_zero(minimum(keys.count, first_query + self.panel - keys.start))

    # Packing

    def pack_keys(self, head: Head, keys: Span) -> None:
        """Copy a block of keys, times the scale, and their values.

        A weight of 0 must meet only finite numbers. So hidden keys become zeros, and so do those that are not
        finite. In the forward pass their scores get NaN added instead, which the statistics then pass on.
        """
        f, a = self.f, self.given
        parts = [(a.key, self.packed_keys, a.scale), (a.value, self.packed_values, 1.0)]
        checks = [f.variable(f.literal(0, lanes=self.lanes)) for _ in parts]
        for line in f.range(keys.count):
            bias, is_seen = self.bias_and_is_seen(self.key_terms, head, 0, keys.start + line)
            if a.hides_keys:
                f.store(self._offsets[line], bias)
            for (source, packed, factor), check in zip(parts, checks, strict=True):
                total = f.variable(f.literal(-0.0, lanes=self.lanes))
                for at, lanes in self.along(source.shape[3]):
                    x = f.load(self.view(source)[head.row, keys.start + line, head.key_head, at], lanes)
                    x = x if factor == 1 else x * factor
                    x = f.select(is_seen, x, 0) if self.key_terms else x
                    f.store(packed[line, at], x)
                    total.set(total.get() + (x if lanes == self.lanes else f.fold(x, Expr.__add__)))
                check.set(check.get() + total.get())
        if a.hides_keys:
            # A sum is finite only if all of its terms are.
            is_finite = abs(f.fold(checks[0].get() + checks[1].get(), Expr.__add__)) < math.inf
            with f.when(is_finite ^ True):
                self._mend_keys(keys.count)

    def _mend_keys(self, count: Index) -> None:
        f = self.f
        for line in f.range(count):
            for packed, depth in ((self.packed_keys, self.depth), (self.packed_values, self.value_depth)):
                for at in f.range(depth):
                    x = f.load(packed[line, at])
                    if f.anchor.op == "attention_forward":
                        f.add_to(self._offsets[line], x * 0)
                    f.store(packed[line, at], f.select(abs(x) < math.inf, x, 0))

    def pack_seeds(self, head: Head, queries: Span) -> None:
        if self.given.seeds is not None:
            for at in self.f.range(self.query_block):
                query = queries.start + minimum(at, queries.count - 1)
                self.f.store(
                    self._seeds[at], self.f.load(self.view(self.given.seeds)[head.row, query, head.number])
                )

    def transposed(
        self, panel: Index, depth: int, source: Callable[[Index, Index], Place], target: View
    ) -> None:
        """Copy a panel of vectors, given by `source(query, element)`, to (panel, element, query)."""
        number = panel // self.panel
        transpose_block(
            self.f,
            depth,
            self.panel,
            lambda at, query: source(panel + query, at),
            lambda *to: target[number, *to],
        )

    # Scores

    def products(
        self, count: Index, packed: View, by_depth: View, panel: Index, result: Callable[..., Place]
    ) -> None:
        """Multiply the first lines of a block of keys or values with a panel from `transposed`."""
        multiply(
            self.f,
            count,
            self.panel,
            [packed.strides[0]],
            left=lambda line, at: packed[line, at],
            right=lambda query, at: by_depth[panel // self.panel, at, query],
            result=result,
            height=self.height,
        )

    def scores(
        self, head: Head, keys: Span, first_query: Index, products: Callable[[Index, int], Place]
    ) -> Iterator[tuple[Index, list[Expr]]]:
        """Yield each line that a panel may see, with its scores. A hidden one is minus infinity."""
        f, a, count = self.f, self.given, self.seen_keys(keys, first_query)
        if self.pair_terms:
            self._pack_pairs(head, Span(keys.start, count), first_query)

        def line_of(line: Index) -> list[Expr]:
            vectors = [f.load(products(line, at), self.lanes) for at in self.vectors]
            if not a.hides_keys:
                return vectors
            offset = f.load(self._offsets[line])
            vectors = [x + offset for x in vectors]
            if not self.pair_terms:
                return vectors
            is_hidden = f.apply("equal", f.widen(offset, self.lanes), -math.inf)
            terms = [f.load(self._pairs[line, at], self.lanes) for at in self.vectors]
            return [
                f.select(is_hidden | f.apply("equal", term, -math.inf), -math.inf, x + term)
                for x, term in zip(vectors, terms, strict=True)
            ]

        clear = at_least_zero(minimum(count, first_query + 1 - keys.start)) if a.is_causal else count
        for line in f.range(clear):
            yield line, line_of(line)
        for rest in f.range((count - clear).known(0, self.panel)) if a.is_causal else ():
            line = (clear + rest).known(0, self.key_block - 1)
            key = f.number(keys.start + line - first_query, "int32")
            queries = (f.number(at, "int32", self.lanes) for at in self.vectors)
            yield line, [f.select(q < key, -math.inf, x) for q, x in zip(queries, line_of(line), strict=True)]

    def _pack_pairs(self, head: Head, keys: Span, first_query: Index) -> None:
        """Join and transpose the terms that vary with the query. Past the end, the last query repeats."""
        f = self.f
        for at in f.range(self.panel):
            query = minimum(first_query + at, self.queries - 1)
            for line, lanes in self.runs(keys.count):
                f.store(
                    self._by_query[at, line],
                    self.term(self.pair_terms, head, query, keys.start + line, lanes),
                )
        lines = (keys.count + 7) // 8 * 8
        transpose_block(
            f, lines, self.panel, lambda line, at: self._by_query[at, line], lambda *to: self._pairs[to]
        )

    def runs(self, count: Index) -> Iterator[tuple[Index, int]]:
        """Yield the start and lanes of each whole vector in `count`, and then of each element left."""
        for vector in self.f.range(count // self.lanes):
            yield vector * self.lanes, self.lanes
        for rest in self.f.range(count % self.lanes):
            yield count // self.lanes * self.lanes + rest, 1

    def dropout(self, panel: Index) -> Callable[[Index, int, Expr], Expr]:
        """Return a function of a key, a vector's start and that vector, which zeroes the dropped lanes."""
        f = self.f
        if self.given.seeds is None:
            return lambda key, at, x: x
        seeds = {at: seed_bits(f.load(self._seeds[panel + at], self.lanes)) for at in self.vectors}

        def dropped(key: Index, at: int, x: Expr) -> Expr:
            bits = counter.seeded_bits(seeds[at], f.number(key, "uint32"))
            return f.select(f.reinterpret(bits, "int32") < self.given.threshold, 0, x)

        return dropped
