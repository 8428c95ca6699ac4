"""Attention's forward pass for a query at a time, as in generating text, with vectors along the depth.

Reading the keys and the values is then most of the work. So they are read once, in the order in which they
lie, for a block of heads at a time, and the scores of those heads are stored whole.
"""

import math
from collections.abc import Iterator

from adamas.kernels.cpu.attention.operands import Head, Operands, Span, exp_of_difference, or_zero, reciprocal
from adamas.kernels.cpu.chip import part
from adamas.kernels.cpu.frame import CpuFrame
from adamas.kernels.functions import maximum
from adamas.kernels.index import Index, ceil_div, minimum
from adamas.kernels.language import Expr


class FewQueries(Operands):
    def __init__(self, f: CpuFrame) -> None:
        super().__init__(f)
        self.head_block: int = f.anchor.attrs["head_block"]
        self.scores = f.scratch(self.head_block, self.keys + self.lanes)
        self.sums = f.scratch(self.head_block, self.value_depth)
        self.factors = f.scratch(self.head_block)

    def emit(self) -> None:
        f, a = self.f, self.given
        for row, query, block in self.units(self.queries, ceil_div(self.heads, self.head_block)):
            keys = self.seen_keys(row, query)
            for line in f.range(keys.count):
                for at, head in self.heads_of(row, block):
                    f.store(self.scores[at, line], self.score(head, query, keys.start + line))
            for at, head in self.heads_of(row, block):
                self.softmax(head, query, at, keys.count)
                for element, lanes in self.along(self.value_depth):
                    f.store(self.sums[at, element], f.literal(0, lanes=lanes))
            if "result" not in self.results:
                continue
            for line in f.range(keys.count):
                for at, head in self.heads_of(row, block):
                    with f.when(self.bias_and_is_seen(self.terms, head, query, keys.start + line)[1]):
                        power = f.load(self.scores[at, line])
                        for element, lanes in self.along(self.value_depth):
                            x = f.load(
                                self.view(a.value)[row, keys.start + line, head.key_head, element], lanes
                            )
                            f.store(
                                self.sums[at, element], f.fma(power, x, f.load(self.sums[at, element], lanes))
                            )
            for at, head in self.heads_of(row, block):
                for element, lanes in self.along(self.value_depth):
                    x = f.load(self.sums[at, element], lanes) * f.load(self.factors[at])
                    f.store(self.results["result"][row, query, head.number, element], x)

    def heads_of(self, row: Index, block: Index) -> Iterator[tuple[Index, Head]]:
        """Yield each head of a block, after its place in that block."""
        first = block * self.head_block
        for at in self.f.range(part(self.heads, first, self.head_block)):
            yield at, Head(row, first + at, (first + at) // self.group)

    def seen_keys(self, row: Index, query: Index) -> Span:
        """Return the run of keys outside which no head of this query sees any."""
        keys = Span(Index(0), minimum(self.keys, query + 1) if self.given.is_causal else Index(self.keys))
        if not (common := [x for x in self.terms if x.shape[1] == 1]):
            return keys
        head = Head(row, Index(0), Index(0))
        first, stop = self.trimmed(keys, lambda key: self.bias_and_is_seen(common, head, query, key)[1])
        return Span(first, (stop - first).known(0, self.keys))

    def score(self, head: Head, query: Index, key: Index) -> Expr:
        f, a = self.f, self.given
        product = self.dot(
            self.depth,
            lambda at: self.view(a.query)[head.row, query, head.number, at],
            lambda at: self.view(a.key)[head.row, key, head.key_head, at],
        )
        bias, is_seen = self.bias_and_is_seen(self.terms, head, query, key)
        # An infinite product becomes NaN, or minus infinity would pass for a hidden key.
        return f.select(is_seen, f.fma(f.fma(product, 0, product), a.scale, bias), -math.inf)

    def softmax(self, head: Head, query: Index, at: Index, count: Index) -> None:
        """Replace a head's scores with their powers, and store the factor that makes those weights."""
        f, lanes = self.f, self.lanes
        vectors = (count + lanes - 1) // lanes
        f.store(self.scores[at, count], f.literal(-math.inf, lanes=lanes))
        most, total = (f.variable(f.literal(start, lanes=lanes)) for start in (-math.inf, 0))
        for vector in f.range(vectors):
            most.set(maximum(most.get(), f.load(self.scores[at, vector * lanes], lanes)))
        largest = or_zero(f.fold(most.get(), maximum))
        for vector in f.range(vectors):
            powers = exp_of_difference(f.load(self.scores[at, vector * lanes], lanes) - largest)
            f.store(self.scores[at, vector * lanes], powers)
            total.set(total.get() + powers)
        factor = reciprocal(f.fold(total.get(), Expr.__add__))
        f.store(self.factors[at], factor)
        for kind, number in enumerate((largest, factor)) if "statistics" in self.results else ():
            f.store(self.results["statistics"][head.row, head.number, kind, query], number)
