"""The ops of attention, and the operands that they share.

With `g = heads // key_heads`, query `i` of head `h` scores key `j` as

    score = scale * dot(query[b, i, h], key[b, j, h // g]) + bias[b, h, i, j]

It *sees* that key if every mask is true there, the bias is not minus infinity, and `j <= i` when causal. Its
weights are the softmax of the scores of the keys that it sees, and 0 for the others. Dropout multiplies each
weight by 0 or `1 / (1 - rate)`. The result is the weighted sum of the values, and 0 if it sees no key.

| op | shape | what it gives |
|---|---|---|
| `attention` | (batch, queries, heads, value depth) | the result |
| `attention_statistics` | (batch, heads, 2, queries) | the largest score; `1 / sum(exp(score - largest))` |
| `attention_grad` | that of the operand named by `of` | a gradient, given the two above and the result's |
| `attention_weights` | (batch, heads, queries, keys) | the weights. It is a composite, and has no kernel. |

Both statistics are 0 for a query that sees no key. One log-sum-exp would not do, because it rounds the sum
away beside a bias such as -1e9. Each op has one result, and a target may compute several of them in one
kernel.

A key or a value that is not finite makes the results of the queries that see it NaN or infinite, and leaves
all others as they were. So does a query, for its own result. What nothing sees has a gradient of 0, and
changes no other gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from adamas.arguments import number
from adamas.errors import AdamasError
from adamas.graph import counter, primitives
from adamas.graph.value import ROWS, UNKNOWN, Shape, Value, broadcast_shape, describe

T = TypeVar("T")
U = TypeVar("U")

FUSED = frozenset({"attention", "attention_statistics", "attention_grad"})
DIFFERENTIABLE = ("query", "key", "value", "bias")
"""The operands that have gradients, in their order among an op's inputs."""
MAX_MASKS = 16
"""Masks of one shape are joined, and each of their four axes has one of two lengths."""


@dataclass(frozen=True)
class Attention(Generic[T]):
    """The operands and settings of one attention. The operands are values, or whatever stands for them."""

    query: T
    """(batch, queries, heads, depth)"""
    key: T
    """(batch, keys, key heads, depth)"""
    value: T
    """(batch, keys, key heads, value depth)"""
    bias: T | None = None
    """(batch, heads, queries, keys), in which any length may be 1."""
    masks: tuple[T, ...] = ()
    """Booleans with such shapes. They stay apart, so that padding never takes (queries, keys) of memory."""
    seeds: T | None = None
    """With dropout, a uniform number for each of (batch, queries, heads), from which that query draws."""
    scale: float = 1.0
    is_causal: bool = False
    rate: float = 0.0

    @staticmethod
    def of(node: Value, inputs: Sequence[U]) -> Attention[U]:
        """Return the attention of any of these ops. `inputs` has what stands for each of the op's inputs."""
        attrs, rest = node.attrs, iter(inputs[3:])
        bias = next(rest) if attrs["has_bias"] else None
        masks = tuple(next(rest) for _ in range(attrs["masks"]))
        seeds = next(rest) if attrs["rate"] else None
        query, key, value = inputs[:3]
        return Attention(
            query, key, value, bias, masks, seeds, attrs["scale"], attrs["is_causal"], attrs["rate"]
        )

    @property
    def operands(self) -> list[T]:
        given = (self.query, self.key, self.value, self.bias, *self.masks, self.seeds)
        return [operand for operand in given if operand is not None]

    @property
    def hides_keys(self) -> bool:
        """Whether a query may fail to see some key."""
        return self.is_causal or self.bias is not None or bool(self.masks)

    @property
    def threshold(self) -> int:
        """Dropout keeps a weight whose `counter.seeded_bits` are at least this."""
        return round(self.rate * counter.RESOLUTION)


def attention(a: Attention[Value]) -> Value:
    """Return the `attention` op, after checking its operands."""
    a = _checked(a)
    return _node("attention", a, (*a.query.shape[:3], a.value.shape[3]))


def with_dropout(a: Attention[Value], rate: float, draw: Callable[[Value], Value]) -> Attention[Value]:
    """Return the attention with dropout. `draw` gives uniform numbers for the first three axes of a query."""
    a = _checked(a)
    return replace(a, seeds=draw(a.query), rate=rate)


def weights(a: Attention[Value]) -> Value:
    """Return the `attention_weights` op, which has the weights before dropout."""
    a = _checked(replace(a, value=a.key, seeds=None, rate=0.0))
    return _node("attention_weights", a, scores_shape(a))


def gradient(result: Value, upstream: Value, of: str) -> Value:
    """Return the `attention_grad` op for one operand of the `attention` op `result`.

    Its inputs are the operands, and then the result, the statistics and `upstream`. The gradient of the bias
    is summed over the queries if the bias has only one, but not over the batch or the heads.
    """
    a = Attention.of(result, result.inputs)
    batch, heads, queries, keys = scores_shape(a)
    statistics = _node("attention_statistics", a, (batch, heads, 2, queries))
    shape = getattr(a, of).shape
    if of == "bias":
        shape = (batch, heads, shape[2], keys)
    return _node("attention_grad", a, shape, result, statistics, upstream, of=of)


def seeded_random(seeds: Value, positions: Value) -> Value:
    """Return dropout's uniform numbers, for seeds and the int32 positions of keys that broadcast together."""
    return Value("seeded_random", (seeds, positions), broadcast_shape([seeds, positions]), "float32")


def scores_shape(a: Attention[Value]) -> Shape:
    batch, queries, heads, _ = a.query.shape
    return batch, heads, queries, a.key.shape[1]


def _node(op: str, a: Attention[Value], shape: Shape, *more: Value, **attrs: Any) -> Value:
    attrs |= {"scale": a.scale, "is_causal": a.is_causal, "rate": a.rate}
    attrs |= {"has_bias": a.bias is not None, "masks": len(a.masks)}
    return Value(op, (*a.operands, *more), shape, "float32", **attrs)


def check_shapes(query: Shape, key: Shape, value: Shape) -> None:
    """Raise unless a query, a key and a value of these shapes go together."""
    if not len(query) == len(key) == len(value) == 4:
        problem = "Each needs the four axes (batch, length, heads, depth)"
    elif query[3] != key[3]:
        problem = "The query and the key need the same depth"
    elif key[1:3] != value[1:3]:
        problem = "The key and the value need the same length and heads"
    elif query[2] % key[2]:
        problem = "The query's heads must be a multiple of the key's"
    elif len({query[0], key[0], value[0]} - {1}) > 1:
        problem = "They need the same batch"
    elif UNKNOWN in (*query[2:], *value[2:]):
        problem = "Only the length, on axis 1, may be None"
    else:
        return
    raise AdamasError(
        f"Attention got a query of {describe(query)}, a key of {describe(key)} and a value of "
        f"{describe(value)}. {problem}."
    )


def term_shape(name: str, shape: Shape, scores: Shape) -> Shape:
    """Return a bias's or a mask's shape with four axes, or raise if it does not broadcast to the scores."""
    full = (1,) * (4 - len(shape)) + tuple(shape)
    if len(full) != 4 or ROWS in full[1:] or any(n not in (1, m) for n, m in zip(full, scores, strict=True)):
        raise AdamasError(
            f"The {name} of shape {describe(shape)} must broadcast to (batch, heads, queries, keys), which "
            f"is {describe(scores)}. For one of (batch, keys), write {name}[:, None, None, :]."
        )
    return full


def _checked(a: Attention[Value]) -> Attention[Value]:
    """Return the attention with one batch, four axes in its bias and masks, and one mask of each shape."""
    check_shapes(a.query.shape, a.key.shape, a.value.shape)
    if any(x.dtype != "float32" for x in replace(a, masks=()).operands):
        raise AdamasError("Attention's query, key, value and bias must be float32.")
    batch = next((x.shape[0] for x in a.operands if x.ndim == 4 and x.shape[0] != 1), 1)
    query, key, value = (
        primitives.broadcast(x, (batch, *x.shape[1:])) if x.shape[0] == 1 else x
        for x in (a.query, a.key, a.value)
    )
    a = replace(a, query=query, key=key, value=value, scale=number("scale", a.scale))
    scores = scores_shape(a)
    bias = None if a.bias is None else primitives.reshape(a.bias, term_shape("bias", a.bias.shape, scores))
    masks: dict[Shape, Value] = {}
    for given in a.masks:
        if given.dtype != "bool":
            raise AdamasError("Attention's mask must hold booleans.")
        mask = primitives.reshape(given, term_shape("mask", given.shape, scores))
        earlier = masks.setdefault(mask.shape, mask)
        masks[mask.shape] = mask if earlier.digest == mask.digest else earlier & mask
    rate = number("dropout", a.rate, 0, 1)
    if (a.seeds is None) != (rate == 0) or (a.seeds is not None and a.seeds.shape != query.shape[:3]):
        raise AdamasError("Attention's dropout takes a seed for each of (batch, queries, heads).")
    return replace(a, bias=bias, masks=tuple(masks.values()), rate=rate)
