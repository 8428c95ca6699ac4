"""Adding the sums over ranks to a step whose batch the ranks share.

Rows meet only in sums over them: a weight's gradient, a batch's statistics, the loss. If each such sum is
also added up over the ranks, they compute what one process would, and no layer or gradient need know of it.

An `exchange` op adds up a *bucket* of those sums, and has a `result` op for each. The buckets and their order
follow from the graph alone, so ranks agree on them whatever their devices, threads and shares of the rows. A
`swap` (see `strips`) becomes an exchange of its own. In a step with fixed shapes, `partition` has marked the
sums with `sum_ranks` ops.
"""

from collections import defaultdict
from collections.abc import Iterator

from adamas.compiler.fusion import storage_of
from adamas.compiler.plan import size_in_bytes
from adamas.compiler.strips import BATCH_ROWS
from adamas.graph import ops
from adamas.graph.value import Value, parameter
from adamas.graph.walk import rewrite, topological

TAKES_PART = parameter("takes_part", ())
"""This is 0 in a step in which the rank has no rows. It then computes any one row, and sends zeros."""

SUMS = frozenset({"sum", "outer_sum", "conv_kernel_grad", "scatter_add", "scatter"})
_BUCKET_BYTES = 1 << 20


def with_exchanges(writes: list[Value]) -> list[Value]:
    """Return `writes`, with every sum over rows followed by a sum over the ranks."""
    new: dict[Value, Value] = {}

    def rebuilt(outputs: list[Value]) -> list[Value]:
        for value in topological(outputs, stop=new.__contains__):
            if value not in new:
                new[value] = value.with_inputs(new[source] for source in value.inputs)
        return [new[value] for value in outputs]

    positions = {value: position for position, value in enumerate(topological(writes))}
    for number, bucket in enumerate(_buckets(list(positions))):
        # Kernels then run in the order that they have in a single process, and find the same data in cache.
        bucket.sort(key=positions.__getitem__)
        local = rebuilt(bucket)
        if local[0].op == "swap":
            new[bucket[0]] = Value(
                "exchange", local[0].inputs, (), "float32", **local[0].attrs, number=number
            )
            continue
        exchange = Value("exchange", map(_contribution, local), (), "float32", number=number)
        for position, value in enumerate(bucket):
            result = Value("result", (exchange,), value.shape, "float32", array=position)
            new[value] = ops.stop_gradient(result)  # This light op gives the whole update a group to join.
    return rebuilt(writes)


def with_distinct_operands(writes: list[Value]) -> list[Value]:
    """Copy any value that would otherwise have to lie in two buckets.

    That happens when swaps have an operand in common, or when lowering makes two sums the same.
    """
    in_a_bucket: set[Value] = set()

    def distinct(sent: Value) -> Value:
        if storage_of(sent) in in_a_bucket:
            sent = Value("stop_gradient", (sent,), sent.shape, sent.dtype, copy=len(in_a_bucket))
        in_a_bucket.add(storage_of(sent))
        return sent

    def rule(value: Value) -> Value:
        if value.op == "result" and value.inputs[0].op == "exchange":
            in_a_bucket.add(value)
        if value.op != "exchange":
            return value
        return value.with_inputs(sent if sent == BATCH_ROWS else distinct(sent) for sent in value.inputs)

    return rewrite(writes, rule)


def _contribution(local_sum: Value) -> Value:
    if local_sum.op == "sum_ranks":
        return ops.stop_gradient(local_sum.inputs[0])
    return ops.where(TAKES_PART > 0, local_sum, 0)


def _is_exchanged(value: Value) -> bool:
    if value.op in ("swap", "sum_ranks"):
        return True
    mixes_rows = not value.has_rows and value.op != "gather" and any(x.has_rows for x in value.inputs)
    if mixes_rows and value.op not in SUMS:
        raise ValueError(f"{value.op} mixes rows, and is no sum")
    return mixes_rows


def _buckets(order: list[Value]) -> Iterator[list[Value]]:
    """Yield the buckets in order. Sums that rows wait for go at once, and the rest wait to fill a bucket."""
    exchanged = set(filter(_is_exchanged, order))
    depth: dict[Value, int] = {}
    round_of: dict[Value, int] = {}  # The longest chain of exchanges that must come before a value.
    for value in order:
        depth[value] = max((depth[source] + 1 for source in value.inputs), default=0)
        round_of[value] = max(
            (round_of[v] + 1 if v in exchanged else round_of[v] for v in value.inputs), default=0
        )
    sent = [source for value in exchanged if "place" in value.attrs for source in value.inputs]
    needed_by_rows = set(topological([*sent, *(value for value in order if value.has_rows)]))
    rounds: defaultdict[int, list[Value]] = defaultdict(list)
    for value in sorted(filter(exchanged.__contains__, order), key=lambda v: v.attrs.get("place", depth[v])):
        rounds[round_of[value]].append(value)

    waiting: list[Value] = []
    waiting_bytes = 0
    for _, values in sorted(rounds.items()):
        yield from ([value] for value in values if value.op == "swap")
        sums = [value for value in values if value.op != "swap"]
        if urgent := [value for value in sums if value in needed_by_rows]:
            yield urgent
        for value in sums:
            if value not in needed_by_rows:
                waiting.append(value)
                waiting_bytes += size_in_bytes(value)
                if waiting_bytes >= _BUCKET_BYTES:
                    yield waiting
                    waiting, waiting_bytes = [], 0
    if waiting:
        yield waiting
