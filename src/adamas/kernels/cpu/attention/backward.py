"""Attention's gradients, from weights that are computed again with the forward pass's statistics.

With `g` for the gradient of a query's result, that of its score for a key is

    weight * (dot(g, value) - dot(g, result))

One pass over the blocks gives all the gradients that the kernel stores. A task owns the results that it adds
to: a whole head of keys, or only some keys or queries if the kernel stores no gradient of the others.
"""

import math
from collections.abc import Callable

from adamas.kernels.cpu.attention.blocks import Blocks, tile_height
from adamas.kernels.cpu.attention.operands import Head, Span, exp_of_difference
from adamas.kernels.cpu.chip import LINE, part
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.cpu.tiles import MAX_TILE_ROWS, multiply, transpose_block
from adamas.kernels.index import Count, Index, at_least_zero, ceil_div, minimum, round_up
from adamas.kernels.language import Expr, Place, View

_QUERY_BLOCK, _KEY_BLOCK = 192, 96


def backward(f: CpuFrame) -> None:
    _Backward(f).emit()


class _Backward(Blocks):
    def __init__(self, f: CpuFrame) -> None:
        super().__init__(f, _QUERY_BLOCK, _KEY_BLOCK)
        self.result, self.statistics, self.upstream = map(self.view, f.anchor.inputs[-3:])
        block, panels = self.query_block, self.query_block // self.panel
        depth, value_depth = (round_up(n, max(self.lanes, 8)) for n in (self.depth, self.value_depth))
        # The queries and their upstream gradients are needed both by query and by element.
        self.query_lines, self.upstream_lines = f.scratch(block, depth), f.scratch(block, value_depth)
        self.query_panels = f.scratch(panels, self.depth, self.panel)
        self.upstream_panels = f.scratch(panels, self.value_depth, self.panel)
        self.largest, self.factors, self.centers = (f.scratch(block) for _ in range(3))
        self.weights, self.by_score = (f.scratch(self.lines, block, skew=LINE) for _ in range(2))
        self.by_query = f.scratch(panels, depth, self.panel)
        self.tile = f.scratch(max(MAX_TILE_ROWS, self.panel), max(depth, value_depth))

    def emit(self) -> None:
        f, blocks = self.f, ceil_div(self.queries, self.query_block)
        divides = f.anchor.attrs["divides"]
        query_parts = blocks if divides == "queries" else 1
        key_parts = ceil_div(self.keys, 4 * self.key_block) if divides == "keys" else 1
        size = ceil_div(self.keys, key_parts)
        for row, key_head, query_part, key_part in self.units(self.key_heads, query_parts, key_parts):
            own_keys = Span(key_part * size, part(self.keys, key_part * size, size))
            self.clear(row, key_head, own_keys)
            for member, block in f.grid(self.group, blocks // query_parts):
                head = Head(row, key_head * self.group + member, key_head)
                self.add_queries(head, self.query_span(blocks - 1 - query_part - block), own_keys)

    def clear(self, row: Index, key_head: Index, keys: Span) -> None:
        """Zero the gradients that blocks add to, or may skip."""
        f = self.f
        for name, depth in (("key", self.depth), ("value", self.value_depth)):
            for line in f.range(keys.count) if name in self.results else ():
                for at, lanes in self.along(depth):
                    f.store(
                        self.results[name][row, keys.start + line, key_head, at], f.literal(0, lanes=lanes)
                    )
        if "bias" in self.results and self.given.bias is not None:
            for member, query in f.grid(self.group, self.given.bias.shape[2]):
                for at, lanes in self.runs(keys.count):
                    place = self.results["bias"][row, key_head * self.group + member, query, keys.start + at]
                    f.store(place, f.literal(0, lanes=lanes))

    def add_queries(self, head: Head, queries: Span, own_keys: Span) -> None:
        real = Span(queries.start, self.real_queries(head, queries))
        self.pack_queries(head, queries)
        for keys in self.key_blocks(head, real, own_keys):
            self.pack_keys(head, keys)
            for panel in self.panels(real.count):
                self.add_panel(head, keys, queries.start + panel, panel)
            self.add_to_keys("value", head, keys, real, self.weights, self.upstream_lines)
            self.add_to_keys("key", head, keys, real, self.by_score, self.query_lines)
        if "query" in self.results:
            self.store_query_gradient(head, queries)

    def pack_query(self, head: Head, query: Index, line: Index) -> None:
        """Pack one query. If it sees no key, or lies past the end, it becomes zeros whose weights are 0."""
        f, is_inside = self.f, self.f.number(query) < self.queries
        query = minimum(query, self.queries - 1)
        largest, factor = (f.load(self.statistics[head.row, head.number, kind, query]) for kind in range(2))
        sees = f.apply("not_equal", factor, 0) & is_inside

        def if_seeing(x: Expr, otherwise: float = 0) -> Expr:
            return f.select(sees, x, otherwise) if self.given.hides_keys or self.queries % self.panel else x

        def of_query(array: View) -> Callable[[Count], Place]:
            return lambda at: array[head.row, query, head.number, at]

        for at, lanes in self.along(self.depth):
            f.store(
                self.query_lines[line, at],
                if_seeing(f.load(of_query(self.view(self.given.query))(at), lanes)),
            )
        for at, lanes in self.along(self.value_depth):
            g = f.load(of_query(self.upstream)(at), lanes) * (1 / (1 - self.given.rate))
            f.store(self.upstream_lines[line, at], if_seeing(g))
        center = self.dot(self.value_depth, of_query(self.upstream), of_query(self.result))
        f.store(self.centers[line], if_seeing(center))
        f.store(self.largest[line], if_seeing(largest, math.inf))
        f.store(self.factors[line], if_seeing(factor))

    def pack_queries(self, head: Head, queries: Span) -> None:
        f = self.f
        self.pack_seeds(head, queries)
        for line in f.range((queries.count + self.panel - 1) // self.panel * self.panel):
            self.pack_query(head, queries.start + line, line)
        for panel in self.panels(queries.count):
            self.transposed(panel, self.depth, lambda *at: self.query_lines[at], self.query_panels)
            self.transposed(
                panel, self.value_depth, lambda *at: self.upstream_lines[at], self.upstream_panels
            )
            is_added_to = "query" in self.results and (self.query_masks or not self.has_one_block)
            for element in f.range(self.depth) if is_added_to else ():
                for at in self.vectors:
                    f.store(self.by_query[panel // self.panel, element, at], f.literal(0, lanes=self.lanes))

    def add_panel(self, head: Head, keys: Span, first_query: Index, panel: Index) -> None:
        """Compute a panel's weights and the gradients of its scores, and add to those of its queries."""
        f, count = self.f, self.seen_keys(keys, first_query)

        def in_panel(block: View) -> Callable[[Count, Count], Place]:
            return lambda line, query: block[line, panel + query]

        self.products(count, self.packed_keys, self.query_panels, panel, in_panel(self.weights))
        self.products(count, self.packed_values, self.upstream_panels, panel, in_panel(self.by_score))
        dropped = self.dropout(panel)
        for line, scores in self.scores(head, keys, first_query, in_panel(self.weights)):
            for at, score in zip(self.vectors, scores, strict=True):
                largest, factor, center = (
                    f.load(x[panel + at], self.lanes) for x in (self.largest, self.factors, self.centers)
                )
                weight = exp_of_difference(score - largest) * factor
                if self.given.bias is not None:  # It may be NaN for a query that sees nothing.
                    weight = f.select(f.apply("equal", factor, 0), 0, weight)
                by_weight = f.load(self.by_score[line, panel + at], self.lanes)
                by_score = weight * (dropped(keys.start + line, at, by_weight) - center)
                f.store(self.weights[line, panel + at], dropped(keys.start + line, at, weight))
                f.store(self.by_score[line, panel + at], by_score)
        # A tile of keys on the diagonal reads a few lines that this panel does not see.
        for line in f.range(MAX_TILE_ROWS - 1) if self.given.is_causal else ():
            for scratch, at in ((x, at) for x in (self.weights, self.by_score) for at in self.vectors):
                f.store(scratch[count + line, panel + at], f.literal(0, lanes=self.lanes))

        if "query" in self.results:
            multiply(
                f,
                self.depth,
                self.panel,
                [count],
                left=lambda element, line: self.packed_keys[line, element],
                right=lambda query, line: self.by_score[line, panel + query],
                result=lambda element, query: self.by_query[panel // self.panel, element, query],
                accumulate=not self.has_one_block,
                height=self.height,
            )
        if "bias" in self.results:
            self.add_to_bias(head, Span(keys.start, count), first_query, panel)

    def add_to_bias(self, head: Head, keys: Span, first_query: Index, panel: Index) -> None:
        f, gradient = self.f, self.results["bias"]
        if self.given.bias in self.pair_terms:
            transpose_block(
                f,
                part(self.queries, first_query, self.panel).known(1, self.panel),
                keys.count,
                lambda query, line: self.by_score[line, panel + query],
                lambda query, line: gradient[head.row, head.number, first_query + query, keys.start + line],
            )
            return
        for line in f.range(keys.count):
            first, *rest = (f.load(self.by_score[line, panel + at], self.lanes) for at in self.vectors)
            f.add_to(
                gradient[head.row, head.number, 0, keys.start + line], f.fold(sum(rest, first), Expr.__add__)
            )

    def add_to_keys(
        self, name: str, head: Head, keys: Span, queries: Span, factors: View, lines: View
    ) -> None:
        """Add the product of (key, query) `factors` and (query, element) `lines` to a gradient."""
        if name not in self.results:
            return
        f = self.f
        depth, scale = (self.depth, self.given.scale) if name == "key" else (self.value_depth, 1.0)
        height = tile_height(f.chip, depth)
        for top, count in f.blocks(keys.count, height):
            first = at_least_zero(keys.start + top - queries.start) if self.given.is_causal else Index(0)
            multiply(
                f,
                height,
                depth,
                [queries.count - first],
                left=lambda line, query: factors[top + line, first + query],
                right=lambda element, query: lines[first + query, element],
                result=lambda *at: self.tile[at],
                is_right_padded=True,
                height=height,
            )
            for line in f.range(count):
                for at, lanes in self.along(depth):
                    place = self.results[name][head.row, keys.start + top + line, head.key_head, at]
                    f.store(place, f.fma(f.load(self.tile[line, at], lanes), scale, f.load(place, lanes)))

    def store_query_gradient(self, head: Head, queries: Span) -> None:
        f = self.f
        for panel in self.panels(queries.count):
            transpose_block(
                f,
                self.panel,
                round_up(self.depth, 8),
                lambda query, element: self.by_query[panel // self.panel, element, query],
                lambda *to: self.tile[to],
            )
            for query in f.range(minimum(queries.count - panel, self.panel)):
                for at, lanes in self.along(self.depth):
                    place = self.results["query"][head.row, queries.start + panel + query, head.number, at]
                    f.store(place, f.load(self.tile[query, at], lanes))
