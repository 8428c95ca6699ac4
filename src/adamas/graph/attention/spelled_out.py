"""Attention in plain ops, which store the whole matrix of scores. `nodes` says what they compute."""

import math
from functools import reduce
from operator import and_

from adamas.graph import counter, primitives
from adamas.graph.attention.nodes import Attention, scores_shape, seeded_random
from adamas.graph.ops import elementwise, reductions, shapes
from adamas.graph.ops.elementwise import equal, stop_gradient, where
from adamas.graph.value import Value, as_float


def result(a: Attention[Value]) -> Value:
    """Return what the `attention` op does."""
    batch, heads, queries, keys = scores_shape(a)
    factors, sees_none = _softmax(a)
    if a.seeds is not None:
        seeds = shapes.transpose(a.seeds, (0, 2, 1))[..., None]
        fractions = seeded_random(seeds, primitives.positions(keys))
        factors = factors * where(fractions >= a.threshold / counter.RESOLUTION, 1 / (1 - a.rate), 0)
    by_group = shapes.reshape(factors, (batch, a.key.shape[2], -1, keys))
    sums = shapes.reshape(by_group @ _by_head(a, a.value), (batch, heads, queries, -1))
    return shapes.transpose(sums if sees_none is None else where(sees_none, 0, sums), (0, 2, 1, 3))


def weights(a: Attention[Value]) -> Value:
    """Return what the `attention_weights` op does."""
    return _softmax(a)[0]


def _softmax(a: Attention[Value]) -> tuple[Value, Value | None]:
    """Return the weights, and whether each query sees no key, if that can happen."""
    batch, _, _, keys = shape = scores_shape(a)
    key_heads, depth = a.key.shape[2:]
    # The queries of a group of heads are the rows of one matrix.
    queries = shapes.reshape(_by_head(a, a.query) * a.scale, (batch, key_heads, -1, depth))
    scores = queries @ shapes.transpose(_by_head(a, a.key), (0, 1, 3, 2))
    if not a.hides_keys:
        scores = shapes.reshape(scores, shape)
        powers = elementwise.exp(scores - stop_gradient(reductions.max(scores, -1, keepdims=True)))
        return powers / reductions.sum(powers, -1, keepdims=True), None

    scores = scores + shapes.reshape(_spoiled(a.key) + _spoiled(a.value), (batch, key_heads, 1, keys))
    scores = shapes.reshape(scores, shape) + _spoiled(a.query)[..., None]
    conditions = list(a.masks)
    if a.bias is not None:
        scores = scores + a.bias
        conditions.append(~equal(a.bias, -math.inf))
    if a.is_causal:
        conditions.append(
            as_float(primitives.positions(keys)) <= as_float(primitives.positions(shape[2]))[:, None]
        )
    scores = where(reduce(and_, conditions), scores, -math.inf)
    largest = stop_gradient(reductions.max(scores, -1, keepdims=True))
    sees_none = equal(largest, -math.inf)
    powers = elementwise.exp(scores - where(sees_none, 0, largest))
    return powers / where(sees_none, 1, reductions.sum(powers, -1, keepdims=True)), sees_none


def _by_head(a: Attention[Value], x: Value) -> Value:
    """Return an operand as (batch, heads, length, depth). Where a weight may be 0, it is made finite."""
    return shapes.transpose(where(abs(x) < math.inf, x, 0) if a.hides_keys else x, (0, 2, 1, 3))


def _spoiled(x: Value) -> Value:
    """Return NaN for each of (batch, heads, length) whose vector is not finite, and 0 for the others."""
    return shapes.transpose(reductions.sum(stop_gradient(x) * 0, -1), (0, 2, 1))
