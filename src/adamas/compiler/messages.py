"""Laying out the buckets of a plan's exchanges, and putting their starts and ends among its stages."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from adamas.compiler.extract import Storage, memory_of
from adamas.compiler.fusion import Group, storage_of, unshaped
from adamas.compiler.memory import aligned
from adamas.compiler.plan import Arena, Buffer, Exchange, Release, Stage, Swap, size_in_bytes
from adamas.compiler.schedule import Stages
from adamas.graph.value import Value

BufferLookup = Callable[[Storage | Group], Buffer]


def bucket_layout(exchange: Group, rank: int) -> tuple[dict[Value, int], int]:
    """Return each value's offset in the exchange's bucket, and the bucket's size.

    A result takes the place of the value that was sent.
    """
    attrs = exchange.first.attrs
    sent = [unshaped(value) for value in exchange.first.inputs]
    if "lines" in attrs:
        whole_batch, own_rows = sorted((sent[0], *exchange.results), key=lambda value: value.has_rows)
        offsets = {whole_batch: 0, own_rows: attrs["rows"][rank] * size_in_bytes(own_rows)}
        return offsets, size_in_bytes(whole_batch)
    *starts, size = accumulate((aligned(size_in_bytes(value)) for value in sent), initial=0)
    results = {value: starts[value.attrs["array"]] for value in exchange.results}
    return dict(zip(map(storage_of, sent), starts, strict=True)) | results, size


def is_swap_of_rows(exchange: Group) -> bool:
    """Return whether the exchange moves numbers between ranks, rather than adding them up."""
    attrs = exchange.first.attrs
    return "lines" in attrs and (bool(attrs["lines"]) or not attrs["returns"])


def with_messages(schedule: Stages, stages: Sequence[Stage], buffer_of: BufferLookup) -> Iterator[Stage]:
    """Yield `stages`, with each exchange started once its bucket is full and ended when a kernel needs it."""
    under_way: list[Group] = []
    for groups, stage in zip(schedule, stages, strict=True):
        reads = {storage_of(value) for group in groups for value in group.reads}
        for group in sorted((g for g in groups if g.is_exchange), key=lambda g: g.first.attrs["number"]):
            under_way.append(group)
            yield (_start(group, buffer_of, overlaps=bool(stage)),)
        for group in [group for group in under_way if not reads.isdisjoint(group.results)]:
            under_way.remove(group)
            yield (Exchange(buffer_of(group), starts=False, overlaps=False),)
        if stage:
            yield stage
    if any(is_swap_of_rows(group) for groups in schedule for group in groups if group.is_exchange):
        yield (Release(Buffer(Arena.COMMON), starts=True, overlaps=False),)
        yield (Exchange(Buffer(Arena.COMMON), starts=False, overlaps=False),)


def _start(exchange: Group, buffer_of: BufferLookup, *, overlaps: bool) -> Exchange:
    if not is_swap_of_rows(exchange):
        return Exchange(buffer_of(exchange), starts=True, overlaps=overlaps)
    batch_rows = buffer_of(memory_of(exchange.first.inputs[1]))
    fields = {name: value for name, value in exchange.first.attrs.items() if name != "number"}
    return Swap(buffer_of(exchange), starts=True, overlaps=overlaps, batch_rows=batch_rows, **fields)
