"""Attention and its gradients on a GPU, a tile of the scores at a time. `graph.attention.nodes` defines them.

The forward pass rescales its sums whenever a tile raises a query's largest score. The backward pass computes
each tile's weights again from the statistics. A group owns the results that it adds to, so the gradients of
queries and of keys are separate kernels, and nothing needs atomics.

Each anchor has one more input than the op, which a reduction has computed. In the forward pass it is, for
each key, NaN if the key's value is not finite and otherwise 0. In the backward pass it is, for each query,
the dot product of its result and that result's gradient.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, reduce
from operator import add, and_

from adamas.compiler.attention import as_result
from adamas.graph import counter
from adamas.graph.attention.nodes import Attention, scores_shape
from adamas.graph.value import Value
from adamas.kernels.functions import exp, maximum
from adamas.kernels.fused import seed_bits
from adamas.kernels.gpu.attention_tiles import Block, ScoreTile, Tiles, geometry_for
from adamas.kernels.gpu.frame import GpuFrame, lane_of
from adamas.kernels.index import Index, ceil_div, minimum
from adamas.kernels.language import Expr, View

_OWNERS = {"query": "queries", "key": "keys", "value": "keys", "bias": "bias"}


def lowered(value: Value, sum_over_depth: Callable[[Value], Value]) -> Value:
    """Lower one of the fused ops."""
    if value.op == "attention_grad":
        result, _, upstream = value.inputs[-3:]
        extra, owns = sum_over_depth(result * upstream), _OWNERS[value.attrs["of"]]
    else:
        extra, owns = sum_over_depth(value.inputs[2] * 0), "queries"
    return as_result(value.with_inputs((*value.inputs, extra)), owns=owns)


class _Pass:
    """A group's place in the grid, and the scores that it visits."""

    def __init__(self, f: GpuFrame) -> None:
        self.f = f
        self.given = Attention.of(f.anchor, f.anchor.inputs)
        self.results = {result.attrs["array"]: slot for slot, result in f.kernel.stores}
        _, heads, self.queries, self.keys = scores_shape(self.given)
        self.heads_per_key = heads // self.given.key.shape[2]
        self.owns_queries = f.anchor.attrs["owns"] == "queries"
        # A key's gradient is a sum over all the heads that share the key.
        self.heads_visited = self.heads_per_key if f.anchor.attrs["owns"] == "keys" else 1
        batch = f.count(self.given.query, abs(self.given.query.shape[0]))
        length = self.queries if self.owns_queries else self.keys

        geometry = geometry_for(f.limits, batch.high * heads // self.heads_visited, length)
        self.tiles, self.size = Tiles(f, geometry), geometry.size
        widths = [slot.shape[3] for name, slot in self.results.items() if name not in ("statistics", "bias")]
        parts, blocks = ceil_div(max(widths, default=1), geometry.max_columns), ceil_div(length, self.size)
        row, self.own_head, block, part = f.groups(batch.high, heads // self.heads_visited, blocks, parts)
        self.start, self.first_column = block * self.size, part * geometry.max_columns
        self.row = minimum(row, batch - 1)
        self.is_in_batch = row, batch

    def visits(self, *, skips_hidden: bool = True) -> Iterator["_Visit"]:
        """Loop over the other blocks, except those that a causal mask hides entirely."""
        first, stop = Index(0), Index(ceil_div(self.keys if self.owns_queries else self.queries, self.size))
        if self.given.is_causal and skips_hidden:
            if self.owns_queries:
                stop = minimum(stop, self.start // self.size + 1)
            else:
                first = self.start // self.size
        # A group past the end of a short batch visits nothing. All of a group's threads count the same.
        (row, batch), count = self.is_in_batch, (stop - first) * self.heads_visited
        for number in self.f.range(minimum(count, (batch - row) * count.high)):
            block, head = divmod(number, self.heads_visited)
            yield _Visit(self, self.own_head * self.heads_visited + head, (first + block) * self.size)

    def view(self, value: Value) -> View:
        return View.broadcast(self.f.fused.buffer(value), value.shape)

    def block(self, value: Value, head: Index, start: Index) -> Block:
        view = self.view(value)
        return Block(
            lambda at, column: view[self.row, at, head, column], start, value.shape[1], value.shape[3]
        )

    def store(self, name: str, vectors: list[Expr]) -> None:
        with self.f.inside(self.is_in_batch):
            self.tiles.store(
                self.block(self.results[name], self.own_head, self.start), self.first_column, vectors
            )

    def store_each(self, name: str, line: int, numbers: list[Expr]) -> None:
        """Store a number for each own position, in a result of shape (batch, heads, lines, positions)."""
        f, result = self.f, self.results[name]
        with f.inside(self.is_in_batch, (self.tiles.across + self.first_column, 1)):
            for own, number in zip(self.tiles.own, numbers, strict=True):
                with f.inside((self.start + own, result.shape[3])):
                    f.store(self.view(result)[self.row, self.own_head, line, self.start + own], number)


class _Visit:
    """One tile of one head's scores. A score that its query does not see is minus infinity."""

    def __init__(self, p: _Pass, head: Index, other_start: Index) -> None:
        self.p, self.f, self.head, self.key_head = p, p.f, head, head // p.heads_per_key
        self.first_query, self.first_key = (
            (p.start, other_start) if p.owns_queries else (other_start, p.start)
        )
        self.pairs = [
            [(p.start + own, other_start + other)[:: 1 if p.owns_queries else -1] for other in p.tiles.others]
            for own in p.tiles.own
        ]
        """The query and the key of each of this thread's scores."""
        self._load = cache(self.f.load)

    def queries(self, value: Value) -> Block:
        return self.p.block(value, self.head, self.first_query)

    def keys(self, value: Value) -> Block:
        return self.p.block(value, self.key_head, self.first_key)

    def dots(self, by_query: Value, by_key: Value) -> ScoreTile:
        blocks = self.queries(by_query), self.keys(by_key)
        return self.p.tiles.dots(*(blocks if self.p.owns_queries else reversed(blocks)))

    def read(self, value: Value, place: Callable[[Index, Index], tuple[Index | int, ...]]) -> ScoreTile:
        """Return an element of `value` for each score. `place` maps a query and a key to its last axes."""
        p, view = self.p, self.p.view(value)

        def element(query: Index, key: Index) -> Expr:
            return self._load(view[p.row, *place(minimum(query, p.queries - 1), minimum(key, p.keys - 1))])

        return self._each(element)

    def _each(self, function: Callable[[Index, Index], Expr]) -> ScoreTile:
        return [self.f.vector([function(*pair) for pair in pairs]) for pairs in self.pairs]

    def scores(self) -> tuple[ScoreTile, ScoreTile]:
        """Return the scores, and whether each is seen. One from an operand that is not finite is NaN."""
        f, a = self.f, self.p.given
        scores = [f.fma(dot, a.scale, dot * 0) for dot in self.dots(a.query, a.key)]
        conditions = [self._each(self._may_see)]
        conditions += [self.read(mask, lambda query, key: (self.head, query, key)) for mask in a.masks]
        if a.bias is not None:
            biases = self.read(a.bias, lambda query, key: (self.head, query, key))
            scores = [score + bias for score, bias in zip(scores, biases, strict=True)]
            conditions.append([f.apply("not_equal", bias, -math.inf) for bias in biases])
        return scores, [reduce(and_, each) for each in zip(*conditions, strict=True)]

    def _may_see(self, query: Index, key: Index) -> Expr:
        limits = [self.p.queries - query, self.p.keys - key]
        if self.p.given.is_causal:
            limits.append(query - key + 1)
        return self.f.number(reduce(minimum, limits), "int32") > 0

    def dropout(self) -> Callable[[ScoreTile], ScoreTile]:
        """Return a function that applies this tile's dropout."""
        f, a = self.f, self.p.given
        if a.seeds is None:
            return lambda tile: tile
        seeds = self.read(a.seeds, lambda query, _: (query, self.head))
        keys = self._each(lambda _, key: f.number(key, "uint32"))
        bits = [counter.seeded_bits(seed_bits(seed), key) for seed, key in zip(seeds, keys, strict=True)]
        factors = [f.select(f.reinterpret(each, "int32") < a.threshold, 0, 1 / (1 - a.rate)) for each in bits]
        return lambda tile: [x * factor for x, factor in zip(tile, factors, strict=True)]


def _finite(block: Block) -> Block:
    """Return the block with 0 for what is not finite, which must not reach a query whose weight is 0."""
    return replace(block, clean=lambda _, x: x.builder.select(abs(x) < math.inf, x, 0))


def _where(is_seen: ScoreTile, tile: ScoreTile, otherwise: float) -> ScoreTile:
    return [x.builder.select(seen, x, otherwise) for seen, x in zip(is_seen, tile, strict=True)]


def forward(f: GpuFrame) -> None:
    p = _Pass(f)
    a, tiles = p.given, p.tiles
    largest, totals = tiles.variables(-math.inf, 1), tiles.variables(0, len(tiles.others))
    sums = tiles.variables(0, tiles.columns_per_thread(a.value.shape[3]))
    for visit in p.visits():
        scores, is_seen = visit.scores()
        spoiled = visit.read(f.anchor.inputs[-1], lambda _, key: (key, visit.key_head, 0))
        scores = _where(is_seen, [score + nan for score, nan in zip(scores, spoiled, strict=True)], -math.inf)
        powers = []
        for n, top in enumerate(tiles.reduced(scores, maximum)):
            before = largest[n].get()
            largest[n].set(now := maximum(before, top))
            shift = _unless_none_seen(now)
            powers.append(f.select(is_seen[n], exp(scores[n] - shift), 0))
            factor = exp(before - shift)
            totals[n].set(f.fma(totals[n].get(), factor, powers[n]))
            sums[n].set(sums[n].get() * factor)
        if "result" in p.results:
            tiles.add_products(sums, visit.dropout()(powers), _finite(visit.keys(a.value)), p.first_column)

    reciprocals = [
        f.select(f.apply("equal", total, 0), 0, 1 / total)
        for total in tiles.reduced([total.get() for total in totals], add)
    ]
    if "result" in p.results:
        p.store("result", [total.get() * by for total, by in zip(sums, reciprocals, strict=True)])
    if "statistics" in p.results:
        p.store_each("statistics", 0, [_unless_none_seen(each.get()) for each in largest])
        p.store_each("statistics", 1, reciprocals)


def _unless_none_seen(largest: Expr) -> Expr:
    return largest.builder.select(largest.builder.apply("equal", largest, -math.inf), 0, largest)


def backward(f: GpuFrame) -> None:
    p = _Pass(f)
    a, tiles = p.given, p.tiles
    statistics, upstream, result_dots = f.anchor.inputs[-3:]
    sums = {
        name: tiles.variables(
            0, len(tiles.others) if name == "bias" else tiles.columns_per_thread(slot.shape[3])
        )
        for name, slot in p.results.items()
    }
    has_whole_bias = "bias" in sums and p.results["bias"].shape[2] > 1

    for visit in p.visits(skips_hidden=not has_whole_bias):
        scores, is_seen = visit.scores()
        largest = visit.read(statistics, lambda query, _: (visit.head, 0, query))
        reciprocals = visit.read(statistics, lambda query, _: (visit.head, 1, query))
        weights = [exp(x - top) * by for x, top, by in zip(scores, largest, reciprocals, strict=True)]
        dropped = visit.dropout()

        if "value" in sums:

            def if_sees_any(query: Index, x: Expr) -> Expr:
                reciprocal = f.load(p.view(statistics)[p.row, visit.head, 1, query])
                return f.select(f.apply("equal", reciprocal, 0), 0, x)

            gradients = replace(visit.queries(upstream), clean=if_sees_any)
            tiles.add_products(sums["value"], dropped(_where(is_seen, weights, 0)), gradients, p.first_column)
        if sums.keys() == {"value"}:
            continue

        by_weight = dropped(visit.dots(upstream, a.value))
        means = visit.read(result_dots, lambda query, _: (query, visit.head, 0))
        by_score = [w * (x - mean) for w, x, mean in zip(weights, by_weight, means, strict=True)]
        by_score = _where(is_seen, by_score, 0)
        if "query" in sums:
            tiles.add_products(sums["query"], by_score, _finite(visit.keys(a.key)), p.first_column)
        elif "key" in sums:
            tiles.add_products(sums["key"], by_score, _finite(visit.queries(a.query)), p.first_column)
        elif has_whole_bias:
            for pairs, vector in zip(visit.pairs, by_score, strict=True):
                for n, (query, key) in enumerate(pairs):
                    with f.inside((query, p.queries), (key, p.keys)):
                        f.store(p.view(p.results["bias"])[p.row, visit.head, query, key], lane_of(vector, n))
        else:
            for total, vector in zip(sums["bias"], by_score, strict=True):
                total.set(total.get() + vector)

    for name, totals in sums.items():
        vectors = [total.get() for total in totals]
        if name != "bias":
            p.store(name, vectors if name == "value" else [vector * a.scale for vector in vectors])
        elif not has_whole_bias:
            p.store_each(name, 0, tiles.reduced(vectors, add))


GENERATORS = {"attention_forward": forward, "attention_backward": backward}
