"""Where among a plan's stages its exchanges start and end."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate

from adamas.compiler.extract import memory_of
from adamas.compiler.fusion import Group, unshaped
from adamas.compiler.memory import aligned
from adamas.compiler.plan import Buffer, Exchange, Gather, Stage, Swap, size_in_bytes
from adamas.compiler.schedule import Stages
from adamas.graph.value import Value

Buffers = Callable[[Value | str | Group], Buffer]


def is_swap(group: Group) -> bool:
    return group.is_exchange and "lines" in group.first.attrs


def bucket_offsets(exchange: Group) -> list[int]:
    """Where each of its sums begins, and then where the last ends."""
    return [0, *accumulate(aligned(size_in_bytes(value)) for value in exchange.first.inputs)]


def with_messages(
    schedule: Stages, stages: Sequence[Stage], buffer: Buffers, gathers: Mapping[str, Gather]
) -> Iterator[Stage]:
    """Each starts as soon as its bucket is full, and ends only when a kernel needs it.

    The `gathers`, by their matrices' names, start together, since ranks must start theirs in one order.
    """
    under_way: dict[Group, Buffer] = {}
    arriving = dict(gathers)  # From the step before.
    last_update = max((n for n, own in enumerate(schedule) if _names(own) & gathers.keys()), default=None)
    for number, (groups, stage) in enumerate(zip(schedule, stages, strict=True)):
        reads = {value for group in groups for value in group.reads}
        for group in sorted((g for g in groups if g.is_exchange), key=lambda g: g.first.attrs["number"]):
            yield (start := _start(group, buffer, bool(stage)),)
            under_way[group] = start.bucket
        for group in [group for group in under_way if not reads.isdisjoint(group.results)]:
            yield (Exchange(under_way.pop(group), False, False),)
        for name in sorted(_names(groups) & arriving.keys()):
            yield (Exchange(arriving.pop(name).bucket, False, False),)
        if stage:
            yield stage
        if number == last_update:
            yield from ((gathers[name],) for name in sorted(gathers))


def _start(exchange: Group, buffer: Buffers, overlaps: bool) -> Exchange:
    if not is_swap(exchange):
        return Exchange(buffer(exchange), True, overlaps)
    results, attrs = sorted(exchange.results, key=lambda value: value.attrs["array"]), exchange.first.attrs
    bucket, *others = (buffer(memory_of(unshaped(value))) for value in (*results, *exchange.first.inputs))
    return Swap(bucket, True, overlaps, tuple(others), attrs["rows"], attrs["positions"], attrs["lines"])


def _names(groups: list[Group]) -> set[str]:
    """Of the arrays that they read or write."""
    return {v.attrs["name"] for g in groups for v in (*g.reads, *g.results) if v.op in ("parameter", "write")}
