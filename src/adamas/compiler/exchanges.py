"""Sharing a batch among ranks.

Rows meet only in sums over them: a weight's gradient, a batch's statistics, the loss. So ranks compute what
one would if each such sum is also added up over the ranks, and neither layers nor gradients need know of
that.

An `exchange` adds up a bucket of them, and has a `result` for each. The buckets and their order follow from
the graph alone, so ranks agree on them whatever their devices, threads and shares of the rows. A `swap`
(see `strips`) becomes an exchange of its own.
"""

from collections import defaultdict
from collections.abc import Iterator

from adamas.compiler.fusion import unshaped
from adamas.compiler.plan import size_in_bytes
from adamas.compiler.strips import BATCH_ROWS
from adamas.graph import ops
from adamas.graph.value import Value, parameter
from adamas.graph.walk import rewrite, topological

TAKES_PART = parameter("takes_part", ())
"""0 in a step of which this rank has no rows. It computes any one row, to keep in step, and sends zeros."""

_SUMS = frozenset({"sum", "outer_sum", "conv_kernel_grad", "scatter_add"})
_BUCKET_BYTES = 1 << 20


def with_exchanges(writes: list[Value]) -> list[Value]:
    new: dict[Value, Value] = {}

    def rebuilt(outputs: list[Value]) -> list[Value]:
        for value in topological(outputs, stop=new.__contains__):
            if value not in new:
                new[value] = value.with_inputs(new[source] for source in value.inputs)
        return [new[value] for value in outputs]

    places = {value: place for place, value in enumerate(topological(writes))}
    for number, bucket in enumerate(_buckets(list(places))):
        bucket.sort(key=places.__getitem__)  # Kernels then run in one process's order, and find its caches.
        own = rebuilt(bucket)
        if own[0].op == "swap":
            new[bucket[0]] = Value("exchange", own[0].inputs, (), "float32", **own[0].attrs, number=number)
            continue
        exchange = Value("exchange", map(_sent, own), (), "float32", number=number)
        for place, value in enumerate(bucket):
            result = Value("result", (exchange,), value.shape, "float32", array=place)
            new[value] = ops.stop_gradient(result)  # A light op, for all of an update to fuse with.
    return rebuilt(writes)


def is_swap(value: Value) -> bool:
    return value.op == "exchange" and "lines" in value.attrs


def with_own_operands(writes: list[Value]) -> list[Value]:
    """What is sent lies in its bucket, so a value that has a place in one already is copied.

    Swaps may have operands in common, and lowering may make two sums the same.
    """
    taken: set[Value] = set()

    def own(sent: Value) -> Value:
        if unshaped(sent) in taken:
            sent = Value("stop_gradient", (sent,), sent.shape, sent.dtype, copy=len(taken))
        taken.add(unshaped(sent))
        return sent

    def rule(value: Value) -> Value:
        if value.op == "result" and value.inputs[0].op == "exchange":
            taken.add(value)
        if value.op != "exchange":
            return value
        return value.with_inputs(each if each == BATCH_ROWS else own(each) for each in value.inputs)

    return rewrite(writes, rule)


def _sent(own: Value) -> Value:
    return ops.stop_gradient(own.inputs[0]) if own.op == "sum_ranks" else ops.where(TAKES_PART > 0, own, 0)


def _is_exchanged(value: Value) -> bool:
    if value.op in ("swap", "sum_ranks"):
        return True
    mixes = not value.has_rows and any(source.has_rows for source in value.inputs)
    if mixes and value.op not in _SUMS:
        raise ValueError(f"{value.op} mixes rows, and is no sum")
    return mixes


def _buckets(order: list[Value]) -> Iterator[list[Value]]:
    """A sum that rows wait for goes at once. The rest gather until they are worth a message."""
    depth: dict[Value, int] = {}
    turn: dict[Value, int] = {}  # The most sums that must be exchanged, one after another, before it.
    for value in order:
        depth[value] = max((depth[source] + 1 for source in value.inputs), default=0)
        turn[value] = max((turn[source] + _is_exchanged(source) for source in value.inputs), default=0)
    awaited = set(topological(value for value in order if value.has_rows))
    turns: defaultdict[int, list[Value]] = defaultdict(list)
    for value in sorted(filter(_is_exchanged, order), key=depth.__getitem__):
        turns[turn[value]].append(value)

    waiting: list[Value] = []
    for _, sums in sorted(turns.items()):
        yield from ([value] for value in sums if value.op == "swap")
        if urgent := [value for value in sums if value in awaited and value.op != "swap"]:
            yield urgent
        for value in (value for value in sums if value not in awaited and value.op != "swap"):
            waiting.append(value)
            if sum(map(size_in_bytes, waiting)) >= _BUCKET_BYTES:
                yield waiting
                waiting = []
    if waiting:
        yield waiting
