"""Turning a plan's kernels into launches. The kernels of a stage that use no local memory share one."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from adamas.compiler.fusion import unshaped
from adamas.compiler.plan import Buffer, Exchange, Kernel, Launch, Plan, Stage, TimeLoop
from adamas.devices.gpu.runtime import Allocation, Call, Routine, Runtime
from adamas.graph.value import Value
from adamas.kernels.c import Dialect
from adamas.kernels.gpu.families import generate
from adamas.kernels.gpu.limits import Limits
from adamas.kernels.gpu.source import OFFSET_UNIT, KernelBody, LaunchSource, Passing, source
from adamas.kernels.gpu.tiles import Tile
from adamas.kernels.gpu.transfer import clear_stale_rows

_COMMON_ARGUMENT_BYTES = 12  # The arena and the time.


@dataclass(frozen=True)
class Command:
    """One launch, of generated source or of a library's routine, before it is bound to memory."""

    source: LaunchSource | Routine
    buffers: list[tuple[Buffer, Passing]]
    name: str
    flops: int
    loop: TimeLoop | None
    exchanges: tuple[Exchange, ...] = ()
    """The exchanges that come just before it."""


def commands(
    plan: Plan,
    limits: Limits,
    dialect: Dialect,
    passing: Callable[[Buffer], Passing],
    tile_of: Callable[[Kernel], Tile | None],
) -> Iterator[Command]:
    """Yield the commands of the plan's step. Those of a time loop come once, whatever its length."""

    def command(members: list[tuple[Launch, KernelBody]], loop: TimeLoop | None) -> Command:
        first = members[0][0].name
        return Command(
            source([part for _, part in members], dialect, in_loop=loop is not None),
            [(buffer, passing(buffer)) for launch, _ in members for buffer in launch.buffers],
            first if len(members) == 1 else f"{first} and {len(members) - 1} more",
            sum(launch.flops for launch, _ in members),
            loop,
        )

    def library_commands(launch: Launch, anchor: Value) -> Iterator[Command]:
        kernel = launch.kernel
        buffers = dict(zip(kernel.slots, launch.buffers, strict=True))
        operands = [unshaped(value) for value in anchor.inputs]
        if kernel.rows > 1 and not anchor.has_rows:  # It sums over the rows.
            sizes = {buffers[slot]: slot.size for slot in operands}
            part = KernelBody(
                clear_stale_rows(limits, kernel.rows, [*sizes.values()]), [*map(passing, sizes)]
            )
            yield command([(Launch(kernel, tuple(sizes), "clear stale rows", 0), part)], None)
        places = [(buffers[slot], Passing.BOTH) for slot in (*operands, kernel.stores[0][0])]
        yield Command(anchor.attrs["routine"], places, anchor.attrs["title"], launch.flops, None)

    def stage_commands(stages: tuple[Stage, ...], loop: TimeLoop | None) -> Iterator[Command]:
        for stage in stages:
            merged: list[tuple[Launch, KernelBody]] = []
            for item in stage:
                if isinstance(item, TimeLoop):
                    yield from stage_commands(item.before, None)
                    yield from stage_commands(item.stages, item)
                    continue
                assert isinstance(item, Launch)
                if (anchor := item.kernel.anchor) is not None and anchor.op == "library":
                    yield from library_commands(item, anchor)
                    continue
                grid = generate(item.kernel, limits, tile_of(item.kernel))
                part = KernelBody(grid, [passing(buffer) for buffer in item.buffers])
                if grid.locals:
                    yield command([(item, part)], loop)
                    continue
                taken = _COMMON_ARGUMENT_BYTES + sum(earlier.argument_bytes for _, earlier in merged)
                if merged and taken + part.argument_bytes > limits.argument_bytes:
                    yield command(merged, loop)
                    merged = []
                merged.append((item, part))
            if merged:
                yield command(merged, loop)

    before: tuple[Exchange, ...] = ()
    for stage in plan.step:
        if isinstance(stage[0], Exchange):
            before += (stage[0],)
            continue
        for each in stage_commands((stage,), None):
            yield replace(each, exchanges=before)
            before = ()


def in_order(all_commands: list[Command]) -> Iterator[tuple[int, int | None]]:
    """Yield each launch of a step, as the number of its command and, in a loop, the time."""
    for loop, run in groupby(range(len(all_commands)), lambda number: all_commands[number].loop):
        numbers = list(run)
        for time in [None] if loop is None else loop.times:
            yield from ((number, time) for number in numbers)


def module_text(sources: list[LaunchSource], dialect: Dialect) -> str:
    """Return the text of a module that has these kernels, with equal ones written once."""
    return dialect.prelude + "".join(dict.fromkeys(each.text for each in sources))


class LoadedCommands:
    """The loaded code of some commands and of `others`, and the workspace that their routines share."""

    def __init__(
        self, runtime: Runtime, all_commands: Sequence[Command], others: Sequence[LaunchSource] = ()
    ) -> None:
        sources = [each.source for each in all_commands if isinstance(each.source, LaunchSource)]
        self.module = runtime.build(module_text([*others, *sources], runtime.dialect))
        sizes = [each.source.workspace_bytes for each in all_commands if isinstance(each.source, Routine)]
        self._workspace = runtime.allocate(max(sizes)) if sizes else None

    def call(
        self, command: Command, arena: Allocation, place: Callable[[Buffer], tuple[Allocation, int]]
    ) -> Call:
        """Bind a command to memory. `place` gives a buffer's allocation, and its offset there in bytes."""
        code, places = command.source, [(*place(buffer), way) for buffer, way in command.buffers]
        if isinstance(code, Routine):
            allocations, starts, _ = zip(*places, strict=True)
            return Call(code, code.name, 0, 0, [*allocations, self._workspace], [*starts, 0])
        pointers = [pointer for pointer, _, way in places if way is not Passing.OFFSET]
        offsets = [offset // OFFSET_UNIT for _, offset, way in places if way is not Passing.POINTER]
        return Call(self.module, code.name, code.groups, code.threads, [arena, *pointers], offsets)
