"""Where among a plan's stages its exchanges start and end."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate

from adamas.compiler.exchanges import is_swap
from adamas.compiler.extract import memory_of
from adamas.compiler.fusion import Group, unshaped
from adamas.compiler.memory import aligned
from adamas.compiler.plan import Buffer, Exchange, Gather, Stage, Swap, size_in_bytes
from adamas.compiler.schedule import Stages
from adamas.graph.value import Value

Buffers = Callable[[Value | str | Group], Buffer]


def bucket_of(exchange: Group, rank: int) -> tuple[dict[Value, int], int]:
    """Where in its bucket each value lies, and the size of that. A result takes the place of what is sent."""
    results = sorted(exchange.results, key=lambda value: value.attrs["array"])
    *starts, size = 0, *accumulate(aligned(size_in_bytes(value)) for value in results)
    first_row = exchange.first.attrs["rows"][rank] if is_swap(exchange.first) else 0
    places = dict(zip(results, starts, strict=True))
    for sent, start in zip(exchange.first.inputs, starts, strict=False):
        places[unshaped(sent)] = start + first_row * size_in_bytes(sent)
    return places, size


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
    if not is_swap(exchange.first):
        return Exchange(buffer(exchange), True, overlaps)
    inputs, slopes = map(buffer, sorted(exchange.results, key=lambda value: value.attrs["array"]))
    attrs, present = exchange.first.attrs, buffer(memory_of(exchange.first.inputs[2]))
    return Swap(inputs, True, overlaps, slopes, present, attrs["rows"], attrs["positions"], attrs["lines"])


def _names(groups: list[Group]) -> set[str]:
    """Of the arrays that they read or write."""
    return {v.attrs["name"] for g in groups for v in (*g.reads, *g.results) if v.op in ("parameter", "write")}
