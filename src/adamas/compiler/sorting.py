"""Lowering `argsort` to a merge sort, each of whose passes is an op that many workers can share.

A pass gives (first axis, lines, runs, kept) int64 *entries*, which have an element's key in their high half
and its position in their low half. So no two are equal, and their order is the stable one. Each run is
sorted, and keeps only as many entries as the result needs, so picking the top few of `n` elements takes time
in proportion to `n`. A short run ends with `NO_ENTRY`.
"""

from adamas.graph import indexing, views
from adamas.graph.primitives import reshape
from adamas.graph.value import Value, cast

FIRST_RUN = 16
"""A run of this length is sorted by comparing all pairs, which takes no branch."""
NO_ENTRY = 2**63 - 1


def in_passes(value: Value) -> Value:
    (x,), descending = value.inputs, value.attrs["descending"]
    length, count = x.shape[-1], value.shape[-1]
    lines = (x.shape[0] if x.has_rows else 1, x.size // length)
    keys = reshape(x, (*lines, length))
    if x.dtype == "int64":  # Sort by the low halves, and then by the high ones.
        by_low = in_passes(indexing.argsort(cast(keys, "int32") ^ -(2**31), descending))
        high = views.take(cast(keys >> 32, "int32"), by_low, 2)
        by_high = in_passes(indexing.argsort(high, descending, count))
        return reshape(views.take(by_low, by_high, 2), value.shape)
    runs, kept = -(-length // FIRST_RUN), min(FIRST_RUN, count)
    entries = Value("sort_runs", (keys,), (*lines, runs, kept), "int64", descending=descending)
    while runs > 1:
        runs, kept = -(-runs // 2), min(2 * kept, count)
        entries = Value("merge_runs", (entries,), (*lines, runs, kept), "int64")
    return reshape(cast(entries, "int32"), value.shape)
