"""Attention with any mixture of its features, as functions for the op cases."""

import math
from dataclasses import dataclass

import numpy as np

import adamas as ad
from adamas.graph import composites, ops, primitives
from adamas.graph.attention import nodes
from adamas.graph.value import ROWS


@dataclass(frozen=True)
class Scene:
    """The bias and each mask are named by the axes that they have, as in "bk" for (batch, 1, 1, keys)."""

    queries: int
    keys: int
    heads: tuple = (2, 2)
    depths: tuple = (3, 3)
    bias: str | None = None
    masks: tuple = ()
    is_causal: bool = False
    rate: float = 0.0
    batch: int = 3

    @property
    def name(self):
        return "attention " + " ".join(f"{name}={value}" for name, value in vars(self).items() if value)

    def term_shape(self, axes):
        lengths = {"b": ROWS, "h": self.heads[0], "q": self.queries, "k": self.keys}
        return tuple(length if axis in axes else 1 for axis, length in lengths.items())

    @property
    def shapes(self):
        """The query's, the key's, the value's, any bias's, and those of the numbers that make the masks."""
        (heads, key_heads), (depth, value_depth) = self.heads, self.depths
        terms = [*([] if self.bias is None else [self.bias]), *self.masks]
        return (
            (ROWS, self.queries, heads, depth),
            (ROWS, self.keys, key_heads, depth),
            (ROWS, self.keys, key_heads, value_depth),
            *map(self.term_shape, terms),
        )

    def operands(self, query, key, value, *terms):
        terms = list(terms)
        bias = None if self.bias is None else terms.pop(0)
        bias = None if bias is None else ops.where(bias < -1.5, -math.inf, bias)
        masks = tuple(x > -0.5 for x in terms)
        a = nodes.Attention(query, key, value, bias, masks, None, self.depths[0] ** -0.5, self.is_causal)
        return (
            nodes.with_dropout(a, self.rate, lambda q: composites.uniform(q, q.shape[1:3], 5))
            if self.rate
            else a
        )

    def __call__(self, *parameters):
        return nodes.attention(self.operands(*parameters))


def random_scene(seed, lengths=(1, 2, 7, 8, 17, 33, 64, 100, 139, 300)):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def axes():
        return "".join(
            axis
            for axis, chance in zip("bhqk", (0.6, 0.4, 0.5, 0.75), strict=True)
            if random.random() < chance
        )

    queries = pick(*lengths)
    return Scene(
        queries,
        pick(queries, *lengths[::3]),
        pick((1, 1), (2, 2), (3, 1), (4, 2)),
        (pick(2, 5, 16, 19, 32), pick(1, 8, 13, 32, 40)),
        pick(None, axes()),
        tuple(axes() for _ in range(pick(0, 1, 1, 2))),
        pick(False, True),
        pick(0.0, 0.0, 0.3),
        pick(1, 2, 3),
    )


def weights_and_noise(query, key):
    """The ops that stand in for a kernel: the composite of the weights, and the draws of dropout."""
    weights = nodes.weights(nodes.Attention(query, key, key, is_causal=True))
    seeds = composites.uniform(query, (*weights.shape[1:3], 1), 5)
    return weights * nodes.seeded_random(seeds, primitives.positions(key.shape[1]))


def transformer(length):
    """A model with padding, a bias, a window, groups, dropout and returned weights, for the exporters."""
    x = ad.Input((length, 3))
    h = ad.Masking()(x)
    layer = ad.GroupQueryAttention(2, 4, 2, dropout=0.1, sliding_window=3)
    bias = (h[:, :, None] * h[:, None]).sum(-1)
    h, weights = layer(h, h, attention_bias=bias, use_causal_mask=True, return_attention_scores=True)
    pooled = ad.MultiHeadAttention(1, 3, 2, output_shape=2)(h.mean(1)[:, None], h)[:, 0]
    return ad.Model(x, pooled + (weights * weights).sum((2, 3))[:, :2], seed=0, device="cpu")


def padded_sequences(length):
    """The first row is whole, the next two have padding at either end, and the last is all padding."""
    x = np.random.default_rng(0).standard_normal((4, length, 3), np.float32)
    x[1, length // 2 + 1 :] = x[2, : length // 2] = x[3] = 0
    return x
