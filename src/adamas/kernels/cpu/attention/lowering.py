"""Choosing how threads share attention: by rows in a row loop, or else by heads and blocks."""

from functools import partial

from adamas.compiler.attention import as_result, flops
from adamas.graph.attention.nodes import Attention, scores_shape
from adamas.graph.value import Value
from adamas.kernels.cpu.chip import Chip
from adamas.kernels.index import ceil_div

_FLOPS_TO_SHARE = 4_000_000  # The least work in one row that repays leaving the row loop.
_QUERY_BLOCKS = (256, 128, 64)
_TASKS_PER_THREAD, _MOST_TASKS_PER_THREAD = 4, 16


def lowered(value: Value, rows: int, chip: Chip, threads: int, *, few_rows: bool) -> Value:
    """Lower one of the fused ops, which sees at most `rows`. With `few_rows`, it may often see just one."""
    a = Attention.of(value, value.inputs)
    batch, heads, queries, _ = scores_shape(a)
    is_shared = not value.has_rows
    if value.has_rows:
        batch = 1 if few_rows else rows
        is_shared = _idles(batch, threads) and flops(value) >= _FLOPS_TO_SHARE
    result = partial(as_result, value, is_shared=is_shared, most_tasks=_MOST_TASKS_PER_THREAD * threads)
    wanted = _TASKS_PER_THREAD * threads if is_shared and threads > 1 else 1
    if value.op != "attention_grad" and 2 * queries <= chip.lanes and not a.rate:
        parts = min(ceil_div(threads, batch * queries), heads) if is_shared else 1
        return result(head_block=ceil_div(heads, parts))
    if value.op != "attention_grad":
        sizes = (size for size in _QUERY_BLOCKS if batch * heads * ceil_div(queries, size) >= wanted)
        return result(query_block=next(sizes, _QUERY_BLOCKS[-1]))
    # Two kernels can divide one head, but each computes the weights again.
    divides = None
    if is_shared and 3 * batch * a.key.shape[2] <= 2 * threads and queries > _QUERY_BLOCKS[0]:
        divides = "queries" if value.attrs["of"] == "query" else "keys"
    return result(divides=divides)


def _idles(rows: int, threads: int) -> bool:
    """Return whether threads that each take whole rows would be idle for over a fifth of the time."""
    return 4 * ceil_div(rows, threads) * threads > 5 * rows
