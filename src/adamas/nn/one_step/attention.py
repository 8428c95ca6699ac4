"""Attention in ops that treat each step alone, with the earlier keys and values in a cache.

One query needs no tiles. Its sums read the cache where it lies in the state, and the present key and value
are a term of their own, so that nothing is copied.
"""

import math
from dataclasses import replace

from adamas.graph import ops, primitives
from adamas.graph.attention import nodes
from adamas.graph.value import ROWS, Value, as_float
from adamas.nn.one_step.positions import Steps, TimeReader, cached, position


def with_cache(node: Value, reader: TimeReader) -> Value:
    """Return a causal `attention` op as the same function of `cached` keys and values."""
    a, now = nodes.Attention.of(node, node.inputs), position(node.inputs[0])
    heads, groups = a.query.shape[2], a.key.shape[2]

    def grouped(x: Value) -> Value:
        """Turn (rows, time, keys, heads) into (rows, time, keys, groups, heads in a group, 1)."""
        return primitives.reshape(x, (*x.shape[:3], groups, heads // groups, 1))

    def term(x: Value, keys: Steps) -> Value:
        y = reader.at(x, {2: Steps.PRESENT, 3: keys}, now)
        return ops.transpose(primitives.reshape(y, (*y.shape[:2], y.shape[-3], y.shape[-1])), (0, 1, 3, 2))

    query = primitives.reshape(a.query * a.scale, (*now.shape, 1, groups, heads // groups, a.query.shape[3]))
    is_earlier = as_float(primitives.positions(reader.capacity))[:, None] < now[..., None, None]
    all_scores, all_values = [], []
    for keys in Steps:
        key, value = (
            cached(x, reader.capacity) if keys is Steps.CACHED else x[:, :, None] for x in (a.key, a.value)
        )
        scores = primitives.reshape(ops.sum(query * key[..., None, :], -1, True), (*key.shape[:3], heads))
        scores = scores if a.bias is None else scores + term(a.bias, keys)
        for is_seen in [term(mask, keys) for mask in a.masks] + [is_earlier] * (keys is Steps.CACHED):
            scores = ops.where(is_seen, scores, -math.inf)
        all_scores.append(scores)
        all_values.append(value[..., None, :])

    largest = ops.maximum(*(ops.max(scores, 2, True) for scores in all_scores))
    powers = [ops.exp(scores - ops.where(largest > -math.inf, largest, 0)) for scores in all_scores]
    terms = [grouped(p) * value for p, value in zip(powers, all_values, strict=True)]
    if a.masks or a.bias is not None:  # A hidden value may be NaN. Otherwise, only unused zeros are hidden.
        terms = [
            ops.where(ops.equal(grouped(scores), -math.inf), 0, each)
            for scores, each in zip(all_scores, terms, strict=True)
        ]
    present, earlier = (ops.sum(each, 2, True) for each in terms)
    total = grouped(powers[0] + ops.sum(powers[1], 2, True))
    return primitives.reshape((present + earlier) / ops.where(total > 0, total, 1), node.shape)


def with_query_masks_outside(node: Value) -> Value:
    """Return an `attention` op that is not causal, with the masks of its queries applied to its result.

    A query that sees no key gives zeros either way, and time is then axis 1 of every operand that has it.
    """
    a = nodes.Attention.of(node, node.inputs)
    outside = [mask for mask in a.masks if mask.shape == (ROWS, 1, a.query.shape[1], 1)]
    y = nodes.attention(replace(a, masks=tuple(mask for mask in a.masks if mask not in outside)))
    for mask in outside:
        y = ops.where(primitives.reshape(mask, (*y.shape[:2], 1, 1)), y, 0)
    return y
