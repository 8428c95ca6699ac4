"""Where a plan's exchanges lie in memory, and where among its stages they start and end."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from adamas.compiler.exchanges import is_swap
from adamas.compiler.extract import memory_of
from adamas.compiler.fusion import Group, unshaped
from adamas.compiler.memory import aligned
from adamas.compiler.plan import Arena, Buffer, Exchange, Release, Stage, Swap, size_in_bytes
from adamas.compiler.schedule import Stages
from adamas.graph.value import Value

Buffers = Callable[[Value | str | Group], Buffer]


def bucket_of(exchange: Group, rank: int) -> tuple[dict[Value, int], int]:
    """Where in its bucket each value lies, and the size of that. A result takes the place of what is sent."""
    sent = [unshaped(value) for value in exchange.first.inputs]
    if is_swap(exchange.first):
        whole, own = sorted((sent[0], *exchange.results), key=lambda value: value.has_rows)
        return {whole: 0, own: exchange.first.attrs["rows"][rank] * size_in_bytes(own)}, size_in_bytes(whole)
    *starts, size = 0, *accumulate(aligned(size_in_bytes(value)) for value in sent)
    results = {value: starts[value.attrs["array"]] for value in exchange.results}
    return dict(zip(sent, starts, strict=True)) | results, size


def is_moved(exchange: Group) -> bool:
    """As opposed to added up."""
    attrs = exchange.first.attrs
    return is_swap(exchange.first) and bool(attrs["lines"] or not attrs["returns"])


def with_messages(schedule: Stages, stages: Sequence[Stage], buffer: Buffers) -> Iterator[Stage]:
    """Each starts as soon as its bucket is full, and ends only when a kernel needs it."""
    under_way: list[Group] = []
    for groups, stage in zip(schedule, stages, strict=True):
        reads = {value for group in groups for value in group.reads}
        for group in sorted((g for g in groups if g.is_exchange), key=lambda g: g.first.attrs["number"]):
            under_way.append(group)
            yield (_start(group, buffer, bool(stage)),)
        for group in [group for group in under_way if not reads.isdisjoint(group.results)]:
            under_way.remove(group)
            yield (Exchange(buffer(group), False, False),)
        if stage:
            yield stage
    if any(is_moved(group) for groups in schedule for group in groups):
        yield (Release(Buffer(Arena.COMMON), True, False),)
        yield (Exchange(Buffer(Arena.COMMON), False, False),)


def _start(exchange: Group, buffer: Buffers, overlaps: bool) -> Exchange:
    if not is_moved(exchange):
        return Exchange(buffer(exchange), True, overlaps)
    fields = {name: own for name, own in exchange.first.attrs.items() if name != "number"}
    return Swap(buffer(exchange), True, overlaps, buffer(memory_of(exchange.first.inputs[1])), **fields)
