"""Attention's result and statistics, by a softmax that is updated with each block of keys.

Each query keeps its largest score so far, the sum of its powers, and the weighted sum of its values. When a
block brings a larger score, both sums are scaled down to match.
"""

import math

from adamas.kernels.cpu.attention.blocks import Blocks
from adamas.kernels.cpu.attention.few_queries import FewQueries
from adamas.kernels.cpu.attention.operands import Head, Span, exp_of_difference, or_zero, reciprocal
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.cpu.tiles import multiply, transpose_block
from adamas.kernels.index import Index, ceil_div, minimum, round_up

_KEY_BLOCK = 128


def forward(f: CpuFrame) -> None:
    (FewQueries if "head_block" in f.anchor.attrs else _Forward)(f).emit()


class _Forward(Blocks):
    def __init__(self, f: CpuFrame) -> None:
        super().__init__(f, f.anchor.attrs["query_block"], _KEY_BLOCK)
        panels = self.query_block // self.panel
        self.packed_queries = f.scratch(panels, self.depth, self.panel)
        self.powers = f.scratch(self.lines, self.panel)
        self.sums = f.scratch(panels, round_up(self.value_depth, 8), self.panel)
        self.largest, self.totals = f.scratch(self.query_block), f.scratch(self.query_block)
        self.factors = f.scratch(self.panel)
        self.by_query = f.scratch(self.panel, round_up(self.value_depth, 8))

    def emit(self) -> None:
        blocks = ceil_div(self.queries, self.query_block)
        for row, number, block in self.units(self.heads, blocks):
            # Causal blocks grow longer, and threads finish together if the longest start first.
            head, queries = Head(row, number, number // self.group), self.query_span(blocks - 1 - block)
            real = self.real_queries(head, queries)
            self.start(head, queries)
            for keys in self.key_blocks(head, Span(queries.start, real), Span(Index(0), Index(self.keys))):
                self.pack_keys(head, keys)
                for panel in self.panels(real):
                    self.add_block(head, keys, queries.start + panel, panel)
            for panel in self.panels(queries.count):
                self.finish(
                    head, Span(queries.start + panel, minimum(queries.count - panel, self.panel)), panel
                )

    def start(self, head: Head, queries: Span) -> None:
        """Pack a block of queries, with the last one repeated to fill its panel, and clear its sums."""
        f, source = self.f, self.view(self.given.query)
        self.pack_seeds(head, queries)
        for panel in self.panels(queries.count):
            self.transposed(
                panel,
                self.depth,
                lambda query, at: source[
                    head.row, minimum(queries.start + query, self.queries - 1), head.number, at
                ],
                self.packed_queries,
            )
            for at in self.vectors:
                f.store(self.largest[panel + at], f.literal(-math.inf, lanes=self.lanes))
                f.store(self.totals[panel + at], f.literal(0, lanes=self.lanes))
            for element in () if self.has_one_block else f.range(self.value_depth):
                for at in self.vectors:
                    f.store(self.sums[panel // self.panel, element, at], f.literal(0, lanes=self.lanes))

    def add_block(self, head: Head, keys: Span, first_query: Index, panel: Index) -> None:
        f, count, number = self.f, self.seen_keys(keys, first_query), panel // self.panel
        self.products(count, self.packed_keys, self.packed_queries, panel, lambda *at: self.powers[at])

        before = [f.load(self.largest[panel + at], self.lanes) for at in self.vectors]
        largest = list(map(f.variable, before))
        for line, scores in self.scores(head, keys, first_query, lambda *at: self.powers[at]):
            for at, most, score in zip(self.vectors, largest, scores, strict=True):
                most.set(f.select(score > (so_far := most.get()), score, so_far))  # NaN shows in the powers.
                if self.given.hides_keys:
                    f.store(self.powers[line, at], score)

        shifts = [or_zero(most.get()) for most in largest]
        totals = [f.variable(f.literal(0, lanes=self.lanes)) for _ in self.vectors]
        dropped = self.dropout(panel)
        for line in f.range(count):
            for at, shift, total in zip(self.vectors, shifts, totals, strict=True):
                power = exp_of_difference(f.load(self.powers[line, at], self.lanes) - shift)
                total.set(total.get() + power)
                f.store(self.powers[line, at], dropped(keys.start + line, at, power))

        if not self.has_one_block:
            decays = [exp_of_difference(old - shift) for old, shift in zip(before, shifts, strict=True)]
            for at, decay, total in zip(self.vectors, decays, totals, strict=True):
                total.set(f.fma(f.load(self.totals[panel + at], self.lanes), decay, total.get()))
            for element in f.range(self.value_depth):
                for at, decay in zip(self.vectors, decays, strict=True):
                    place = self.sums[number, element, at]
                    f.store(place, f.load(place, self.lanes) * decay)
        for at, most, total in zip(self.vectors, largest, totals, strict=True):
            f.store(self.largest[panel + at], most.get())
            f.store(self.totals[panel + at], total.get())
        multiply(
            f,
            self.value_depth,
            self.panel,
            [count],
            left=lambda element, line: self.packed_values[line, element],
            right=lambda query, line: self.powers[line, query],
            result=lambda element, query: self.sums[number, element, query],
            accumulate=not self.has_one_block,
            height=self.height,
        )

    def finish(self, head: Head, queries: Span, panel: Index) -> None:
        """Divide a panel's sums by its totals, and store them and the statistics."""
        f, number = self.f, panel // self.panel
        for query in f.range(queries.count) if self.query_masks else ():
            is_real = self.is_real(head, queries.start + query)
            for place in (self.totals[panel + query], self.largest[panel + query]):
                f.store(place, f.select(is_real, f.load(place), 0))
        for at in self.vectors:
            f.store(self.factors[at], reciprocal(f.load(self.totals[panel + at], self.lanes)))
        if (statistics := self.results.get("statistics")) is not None:
            for query, lanes in self.runs(queries.count):
                largest = or_zero(f.load(self.largest[panel + query], lanes))
                for kind, numbers in enumerate((largest, f.load(self.factors[query], lanes))):
                    f.store(statistics[head.row, head.number, kind, queries.start + query], numbers)
        if (result := self.results.get("result")) is None:
            return
        transpose_block(
            f,
            self.panel,
            round_up(self.value_depth, 8),
            lambda query, element: self.sums[number, element, query],
            lambda *to: self.by_query[to],
        )
        for query in f.range(queries.count):
            factor = f.load(self.factors[query]) * (1 / (1 - self.given.rate))
            for element, lanes in self.along(self.value_depth):
                x = f.load(self.by_query[query, element], lanes) * factor
                x = f.select(f.apply("equal", factor, 0), 0, x) if self.query_masks else x
                f.store(result[head.row, queries.start + query, head.number, element], x)
