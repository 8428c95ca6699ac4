"""The ops of attention in float64 NumPy, for the interpreter. `nodes` says what they mean."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adamas.graph import counter
from adamas.graph.attention.nodes import Attention
from adamas.graph.value import Value

Array = NDArray[Any]

_SCORES_AT_ONCE = 2**22


def compute(node: Value, inputs: list[Array]) -> Array:
    """Return the result of one of the fused ops."""
    a = Attention.of(node, inputs)
    if node.op != "attention":
        return _computed(node, a, inputs[-1])
    # Ops on arrays run here too, so the result takes the queries in blocks.
    batch, queries, heads, _ = a.query.shape
    step = max(_SCORES_AT_ONCE // max(batch * heads * a.key.shape[1], 1), 1)
    blocks = (_some_queries(a, slice(start, start + step)) for start in range(0, queries, step))
    return np.concatenate([_computed(node, block) for block in blocks], 1)


def _some_queries(a: Attention[Array], part: slice) -> Attention[Array]:
    def cut(term: Array) -> Array:
        return term[:, :, part] if term.shape[2] > 1 else term

    masks = tuple(map(cut, a.masks))
    if a.is_causal:
        masks += (np.arange(a.key.shape[1]) <= np.arange(a.query.shape[1])[part, None],)
    bias, seeds = None if a.bias is None else cut(a.bias), None if a.seeds is None else a.seeds[:, part]
    return replace(a, query=a.query[:, part], bias=bias, masks=masks, seeds=seeds, is_causal=False)


def _computed(node: Value, a: Attention[Array], upstream: Any = None) -> Array:
    group = a.query.shape[2] // a.key.shape[2]
    q, k, v = (x.swapaxes(1, 2) for x in (a.query, a.key.repeat(group, 2), a.value.repeat(group, 2)))
    # What is not finite spoils its own scores, so that it never meets a weight of 0 in a product.
    spoiled = (0 * q).sum(3)[..., None] + ((0 * k).sum(3) + (0 * v).sum(3))[:, :, None]
    q, k, v = (np.where(np.isfinite(x), x, 0) for x in (q, k, v))
    scores = a.scale * (q @ k.swapaxes(2, 3)) + spoiled + (0 if a.bias is None else a.bias)
    is_seen = _is_seen(a, scores.shape)
    sees_any = is_seen.any(3, keepdims=True)
    largest = np.where(sees_any, np.where(is_seen, scores, -np.inf).max(3, keepdims=True), 0)
    powers = np.where(is_seen, np.exp(scores - largest), 0)
    reciprocal = np.where(sees_any, 1 / powers.sum(3, keepdims=True), 0)
    if node.op == "attention_statistics":
        return np.stack([largest[..., 0], reciprocal[..., 0]], 2)
    weights, kept = np.where(is_seen, powers * reciprocal, 0), _kept(a)
    result: Array = (weights * kept) @ v
    if node.op == "attention":
        return result.swapaxes(1, 2)

    upstream = np.where(sees_any, upstream.swapaxes(1, 2), 0)
    by_weight = upstream @ v.swapaxes(2, 3) * kept
    by_score = np.where(is_seen, weights * (by_weight - (upstream * result).sum(3, keepdims=True)), 0)
    match node.attrs["of"]:
        case "bias":
            return by_score.sum(2, keepdims=True) if node.shape[2] == 1 else by_score
        case "query":
            by_head, group = a.scale * by_score @ k, 1
        case "key":
            by_head = a.scale * by_score.swapaxes(2, 3) @ q
        case _:
            by_head = (weights * kept).swapaxes(2, 3) @ upstream
    by_group: Array = by_head.reshape(len(q), -1, group, *by_head.shape[2:]).sum(2)
    return by_group.swapaxes(1, 2)


def _is_seen(a: Attention[Array], shape: tuple[int, ...]) -> Array:
    is_seen = np.ones(shape, bool)
    for mask in a.masks:
        is_seen &= mask
    if a.bias is not None:
        is_seen &= a.bias != -np.inf
    return np.tril(is_seen) if a.is_causal else is_seen


def _kept(a: Attention[Array]) -> Array | float:
    """Return dropout's factor for each weight."""
    if a.seeds is None:
        return 1.0
    bits = seeded_bits(a.seeds.swapaxes(1, 2)[..., None], np.arange(a.key.shape[1]))
    return np.where(bits >= a.threshold, 1 / (1 - a.rate), 0)


def seeded_bits(seeds: Array, elements: Array) -> Array:
    """Return `counter.seeded_bits` for uniform numbers and positions of any type, broadcast together."""
    return counter.seeded_bits((seeds * counter.RESOLUTION).astype(np.uint32), elements.astype(np.uint32))
