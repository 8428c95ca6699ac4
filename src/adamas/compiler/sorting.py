"""Lowering `argsort` to a merge sort, each of whose passes is an op that many workers can share.

A pass gives (first axis, lines, runs, kept) positions. Each run is sorted, and keeps only as many positions
as the result needs, so picking the top few of `n` elements takes time in proportion to `n`. A short run ends
with the position `n`, which sorts after all others.
"""

from adamas.graph.primitives import reshape
from adamas.graph.value import Value

FIRST_RUN = 16
"""A run of this length is sorted by comparing all pairs, which takes no branch."""


def in_passes(value: Value) -> Value:
    (x,), descending = value.inputs, value.attrs["descending"]
    length, count = x.shape[-1], value.shape[-1]
    lines = (x.shape[0], x.size // length) if x.has_rows else (1, x.size // length)
    keys = reshape(x, (*lines, length))
    runs, kept = -(-length // FIRST_RUN), min(FIRST_RUN, count)
    order = Value("sort_runs", (keys,), (*lines, runs, kept), "int32", descending=descending)
    while runs > 1:
        runs, kept = -(-runs // 2), min(2 * kept, count)
        order = Value("merge_runs", (keys, order), (*lines, runs, kept), "int32", descending=descending)
    return reshape(order, value.shape)
