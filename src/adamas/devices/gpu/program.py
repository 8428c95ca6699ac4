"""Building a plan for a GPU, and running its steps."""

import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from adamas.compiler.plan import Arena, Buffer, Exchange, Kernel, Plan, launches
from adamas.devices.base import KernelTime, Memory, Program, check_array, type_name
from adamas.devices.gpu.commands import LoadedCommands, commands, in_order
from adamas.devices.gpu.exchanges import SegmentedStep
from adamas.devices.gpu.memory import WHOLE_PARTS, DeviceArray, HostArray, device_type, whole_parts
from adamas.devices.gpu.records import RecordLayout
from adamas.devices.gpu.rings import HostArrays, Rings
from adamas.devices.gpu.runtime import Allocation, Call, OutOfMemoryError, Runtime
from adamas.devices.interrupts import killable
from adamas.graph.value import Shape
from adamas.kernels.gpu.source import OFFSET_UNIT, KernelBody, Passing, source
from adamas.kernels.gpu.tiles import Tile
from adamas.kernels.gpu.transfer import UNIT_BYTES, transfer
from adamas.kernels.index import ceil_div

# The share of the free memory that data may take. The rest is left for other programs and other users.
_DATA_SHARE = 0.5
_MAX_RECORDED = 8


class GpuProgram(Program):
    """A plan's loaded kernels, and an arena for its input record, output record and temporaries."""

    def __init__(
        self, plan: Plan, layout: RecordLayout, runtime: Runtime, tile_of: Callable[[Kernel], Tile | None]
    ) -> None:
        self.plan, self._layout, self._runtime = plan, layout, runtime
        self._outputs_at = layout.streamed_input_bytes
        self._temporaries_at = self._outputs_at + layout.output_bytes
        self._in_records = {name: field.offset for name, field in layout.inputs.items()}
        self._in_records |= {name: self._outputs_at + field.offset for name, field in layout.outputs.items()}
        self._moving_names = [*self._in_records, *layout.tables]
        self._resident_names = [name for name in plan.arrays if name not in self._moving_names]
        self._orders = _orders(plan)
        self._truncated = [name for name in plan.arrays if name.startswith(WHOLE_PARTS)]

        limits, dialect = runtime.limits, runtime.dialect
        self.commands = list(commands(plan, limits, dialect, self._passing, tile_of))
        ways = [Passing.POINTER, Passing.POINTER, Passing.OFFSET]
        self._transfers = [
            source([KernelBody(transfer(limits, feeding=way), ways)], dialect) for way in (True, False)
        ]
        self._built = LoadedCommands(runtime, self.commands, self._transfers)
        self._arena = runtime.allocate(arena_bytes(plan, layout))
        self._rings = Rings(runtime, layout, layout.input_bytes)
        self._steps: dict[Hashable, Callable[[], None]] = {}
        """The recorded steps, by the memory that they are bound to, from the oldest."""
        self._checked: list[tuple[Shape, str]] | None = None

    def _passing(self, buffer: Buffer) -> Passing:
        if buffer.home in self._layout.tables:
            return Passing.BOTH
        return Passing.POINTER if buffer.home in self._resident_names else Passing.OFFSET

    def run(self, arrays: Mapping[str, Memory], rows: int, version: object = None) -> None:
        arrays = self._with_whole_parts(arrays)
        with killable(self.plan.work * rows // self._layout.batch), self._runtime.session():
            resident = self._prepare(arrays, rows)
            host_arrays = partial(self._host_arrays, arrays, resident)
            if 0 < rows <= self._layout.batch:
                step = self._step(resident, uses_rings=False)
                self._rings.run_one(rows, host_arrays(slice(0, 1), slice(0, rows)), self._arena, step)
            else:
                self._rings.run(rows, host_arrays, self._step(resident, uses_rings=True))

    def _step(self, resident: Mapping[str, DeviceArray], *, uses_rings: bool) -> Callable[[], None]:
        """Return the step that is recorded for this memory. Tensors' addresses recur from call to call."""
        identity = self._runtime.identity
        key = uses_rings, *[identity(array.allocation) for array in resident.values()]
        if key not in self._steps:
            if len(self._steps) == _MAX_RECORDED:
                del self._steps[next(iter(self._steps))]
            self._steps[key] = self._recorded(self._calls(resident), uses_rings=uses_rings)
        return self._steps[key]

    def _recorded(self, calls: list[Call], *, uses_rings: bool) -> Callable[[], None]:
        ends = slice(None) if uses_rings else slice(1, -1)
        if (ranks := self.plan.computation.ranks).count == 1:
            return self._runtime.record(calls[ends])
        items: list[Call | Exchange] = [calls[0]]
        for (number, _), call in zip(in_order(self.commands), calls[1:-1], strict=True):
            items += [*self.commands[number].exchanges, call]
        items.append(calls[-1])
        return SegmentedStep(self._runtime, ranks, items[ends], self._arena, self._temporaries_at)

    def profile(self, arrays: Mapping[str, Memory], rows: int) -> tuple[list[KernelTime], float]:
        """Time the kernels one by one, and then time a second run in which they follow at once."""
        arrays = self._with_whole_parts(arrays)
        with self._runtime.session():
            resident = self._prepare(arrays, rows)
            calls, seconds = self._calls(resident), np.zeros(len(self.commands) + 2)
            owners = [0, *(number + 1 for number, _ in in_order(self.commands)), -1]

            def timed_step() -> None:
                np.add.at(seconds, owners, [self._runtime.seconds(call) for call in calls])

            self._rings.run(rows, partial(self._host_arrays, arrays, resident), timed_step)
            began = time.perf_counter()
            self.run(arrays, rows)
            elapsed = time.perf_counter() - began
        steps = rows / self._layout.batch
        timed = zip(self.commands, seconds[1:-1].tolist(), strict=True)
        return [KernelTime(c.name, spent, c.flops * steps) for c, spent in timed], max(elapsed, seconds.sum())

    def _with_whole_parts(self, arrays: Mapping[str, Memory]) -> Mapping[str, Memory]:
        parts = {name: whole_parts(arrays[name.removeprefix(WHOLE_PARTS)]) for name in self._truncated}
        return {**arrays, **parts} if parts else arrays

    def _prepare(self, arrays: Mapping[str, Memory], rows: int) -> dict[str, DeviceArray]:
        """Check the arrays, and return those on the device. Either all tables are there, or none."""
        # A step has a hundred weights and moments, so they are checked only when a shape or type changes.
        kinds = [(arrays[name].shape, arrays[name].dtype) for name in self._resident_names]
        for name in self._moving_names if kinds == self._checked else self.plan.arrays:
            array = arrays[name]
            check_array(self.plan, name, array, rows, device_type(type_name(np.dtype(array.dtype))))
        self._checked = kinds
        tables: list[HostArray] = [arrays[name] for name in self._layout.tables]
        is_streamed = not self._move_tables(tables)
        input_bytes = self._layout.streamed_input_bytes if is_streamed else self._layout.input_bytes
        if self._rings.input_bytes != input_bytes:
            self._steps.clear()
            self._rings = Rings(self._runtime, self._layout, input_bytes)
        names = self._resident_names if is_streamed else [*self._resident_names, *self._layout.tables]
        return {
            n: arrays[n].move(self._runtime) if isinstance(arrays[n], HostArray) else arrays[n] for n in names
        }

    def _move_tables(self, tables: list[HostArray]) -> bool:
        """Move the tables to the device if they all fit, and return whether they are there."""
        if any(table.is_streamed for table in tables):
            return False
        size = sum(table.bytes_to_move for table in tables)
        try:
            if not size or size <= _DATA_SHARE * self._runtime.free_bytes():
                for table in tables:
                    table.move(self._runtime)
                return True
        except OutOfMemoryError:
            pass
        for table in tables:
            table.resident, table.is_streamed = None, True
        return False

    def _host_arrays(
        self, arrays: Mapping[str, Memory], resident: Mapping[str, DeviceArray], steps: slice, rows: slice
    ) -> HostArrays:
        """Return the host's inputs and outputs for a range of steps and the same range of rows."""
        per_step = self.plan.computation.per_step
        inputs, outputs = (
            {name: arrays[name][steps if name in per_step else rows] for name in fields}
            for fields in (self._layout.inputs, self._layout.outputs)
        )
        for table, order in self._orders.items():
            if table not in resident:
                inputs[table] = arrays[table].host[arrays[order][rows]]
                inputs[order] = np.arange(rows.stop - rows.start) % self._layout.batch
        return inputs, outputs

    def _calls(self, resident: Mapping[str, DeviceArray]) -> list[Call]:
        rings, layout = self._rings, self._layout
        ends = (rings.inputs, rings.input_bytes, 0), (rings.outputs, layout.output_bytes, self._outputs_at)
        feed, drain = (
            Call(
                self._built.module,
                kernel.name,
                ceil_div(size // UNIT_BYTES, kernel.threads),
                kernel.threads,
                [self._arena, rings.control, ring],
                [offset // OFFSET_UNIT],
            )
            for kernel, (ring, size, offset) in zip(self._transfers, ends, strict=True)
        )
        calls = [
            self._built.call(each, self._arena, partial(self._place, resident)) for each in self.commands
        ]
        return [feed, *(replace(calls[number], time=now) for number, now in in_order(self.commands)), drain]

    def _place(self, resident: Mapping[str, DeviceArray], buffer: Buffer) -> tuple[Allocation, int]:
        if isinstance(buffer.home, Arena):
            return self._arena, self._temporaries_at + buffer.offset
        if buffer.home in resident:
            return resident[buffer.home].allocation, 0
        table = self._layout.tables.get(buffer.home)
        return self._arena, self._in_records[buffer.home] if table is None else table.offset


def arena_bytes(plan: Plan, layout: RecordLayout) -> int:
    return layout.streamed_input_bytes + layout.output_bytes + plan.arena_bytes[Arena.SHARED]


def _orders(plan: Plan) -> dict[str, str]:
    """Return, for each table, the name of the array of row numbers by which it is gathered."""
    orders = {}
    for launch in launches(plan.step):
        kernel = launch.kernel
        if kernel.anchor is not None and kernel.anchor.op == "gather":
            table, order = (launch.buffers[kernel.slots.index(slot)].home for slot in kernel.anchor.inputs)
            orders[str(table)] = str(order)
    return orders
