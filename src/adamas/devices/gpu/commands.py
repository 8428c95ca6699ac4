"""A plan's kernels as launches, with the plain kernels of each stage merged into one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from adamas.compiler.plan import Buffer, Kernel, Launch, Plan, launches
from adamas.kernels.c import Dialect
from adamas.kernels.gpu.families import generate
from adamas.kernels.gpu.limits import Limits
from adamas.kernels.gpu.source import Part, Passing, Source, source
from adamas.kernels.gpu.tiles import Tile

_ARENA_ARGUMENT_BYTES = 8


@dataclass(frozen=True)
class Command:
    source: Source
    buffers: list[tuple[Buffer, Passing]]
    name: str
    flops: int


def commands(
    plan: Plan,
    limits: Limits,
    dialect: Dialect,
    passing: Callable[[Buffer], Passing],
    tile_of: Callable[[Kernel], Tile | None],
) -> Iterator[Command]:
    def command(members: list[tuple[Launch, Part]]) -> Command:
        first = members[0][0].name
        return Command(
            source([part for _, part in members], dialect),
            [(buffer, passing(buffer)) for launch, _ in members for buffer in launch.buffers],
            first if len(members) == 1 else f"{first} and {len(members) - 1} more",
            sum(launch.flops for launch, _ in members),
        )

    for stage in plan.step:
        merged: list[tuple[Launch, Part]] = []
        for launch in launches((stage,)):
            grid = generate(launch.kernel, limits, tile_of(launch.kernel))
            part = Part(grid, [passing(buffer) for buffer in launch.buffers])
            if grid.locals:
                yield command([(launch, part)])
                continue
            taken = _ARENA_ARGUMENT_BYTES + sum(earlier.argument_bytes for _, earlier in merged)
            if merged and taken + part.argument_bytes > limits.argument_bytes:
                yield command(merged)
                merged = []
            merged.append((launch, part))
        if merged:
            yield command(merged)


def module_text(sources: list[Source], dialect: Dialect) -> str:
    """Equal kernels stand once."""
    return dialect.prelude + "".join(dict.fromkeys(each.text for each in sources))
