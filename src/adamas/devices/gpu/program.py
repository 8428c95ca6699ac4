"""Building a plan for a GPU, and running its steps."""

import time
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from adamas.compiler.plan import Arena, Buffer, Exchange, Kernel, Plan, launches
from adamas.devices.base import KernelTime, Memory, Program, check_array
from adamas.devices.gpu.commands import LoadedCommands, commands, in_order
from adamas.devices.gpu.exchanges import SegmentedStep
from adamas.devices.gpu.memory import DeviceArray, HostArray, device_type
from adamas.devices.gpu.records import RecordLayout
from adamas.devices.gpu.rings import HostArrays, Rings
from adamas.devices.gpu.runtime import Allocation, Call, OutOfMemoryError, Runtime
from adamas.devices.interrupts import killable
from adamas.kernels.gpu.source import OFFSET_UNIT, KernelBody, Passing, source
from adamas.kernels.gpu.tiles import Tile
from adamas.kernels.gpu.transfer import UNIT_BYTES, transfer
from adamas.kernels.index import ceil_div

# The share of the free memory that data may take. The rest is left for other programs and other users.
_DATA_SHARE = 0.5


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
        self._resident_names = [
            n for n in plan.arrays if n not in self._in_records and n not in layout.tables
        ]
        self._orders = _orders(plan)

        limits, dialect = runtime.limits, runtime.dialect
        self.commands = list(commands(plan, limits, dialect, self._passing, tile_of))
        ways = [Passing.POINTER, Passing.POINTER, Passing.OFFSET]
        self._transfers = [
            source([KernelBody(transfer(limits, feeding=way), ways)], dialect) for way in (True, False)
        ]
        self._built = LoadedCommands(runtime, self.commands, self._transfers)
        self._arena = runtime.allocate(arena_bytes(plan, layout))
        self._rings = Rings(runtime, layout, layout.input_bytes)
        self._bound: list[weakref.ref[DeviceArray]] = []
        self._step: Callable[[], None] | None = None

    def _passing(self, buffer: Buffer) -> Passing:
        if buffer.home in self._layout.tables:
            return Passing.BOTH
        return Passing.POINTER if buffer.home in self._resident_names else Passing.OFFSET

    def run(self, arrays: Mapping[str, Memory], rows: int, version: object = None) -> None:
        with killable(self.plan.work * rows // self._layout.batch), self._runtime.session():
            resident = self._prepare(arrays, rows)
            if self._step is None or [held() for held in self._bound] != list(resident.values()):
                self._step = self._recorded(self._calls(resident))
                self._bound = [weakref.ref(array) for array in resident.values()]
            self._rings.run(rows, partial(self._host_arrays, arrays, resident), self._step)

    def _recorded(self, calls: list[Call]) -> Callable[[], None]:
        if (ranks := self.plan.computation.ranks).count == 1:
            return self._runtime.record(calls)
        items: list[Call | Exchange] = [calls[0]]
        for (number, _), call in zip(in_order(self.commands), calls[1:-1], strict=True):
            items += [*self.commands[number].exchanges, call]
        return SegmentedStep(self._runtime, ranks, [*items, calls[-1]], self._arena, self._temporaries_at)

    def profile(self, arrays: Mapping[str, Memory], rows: int) -> tuple[list[KernelTime], float]:
        """Time the kernels one by one, and then time a second run in which they follow at once."""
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

    def _prepare(self, arrays: Mapping[str, Memory], rows: int) -> dict[str, DeviceArray]:
        """Check the arrays, and return those on the device. Either all tables are there, or none."""
        for name in self.plan.arrays:
            check_array(self.plan, name, arrays[name], rows, device_type(str(arrays[name].dtype)))
        tables: list[HostArray] = [arrays[name] for name in self._layout.tables]
        is_streamed = not self._move_tables(tables)
        input_bytes = self._layout.streamed_input_bytes if is_streamed else self._layout.input_bytes
        if self._rings.input_bytes != input_bytes:
            self._rings, self._step = Rings(self._runtime, self._layout, input_bytes), None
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
