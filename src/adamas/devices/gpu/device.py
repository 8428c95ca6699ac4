"""The `Device` of any GPU."""

from dataclasses import replace

from adamas.compiler.plan import Computation, Kernel, Plan
from adamas.compiler.planner import make_plan
from adamas.devices.base import Array, Device
from adamas.devices.eager import Eager
from adamas.devices.gpu.eager import GpuEager
from adamas.devices.gpu.memory import WHOLE_PARTS, DeviceArray, HostArray, device_type
from adamas.devices.gpu.program import GpuProgram, arena_bytes
from adamas.devices.gpu.records import RecordLayout
from adamas.devices.gpu.runtime import Runtime
from adamas.devices.gpu.tuning import best_tile
from adamas.errors import AdamasError
from adamas.graph import dtypes, ops, primitives
from adamas.graph.value import Value, cast, name_of, parameter
from adamas.graph.walk import rewrite
from adamas.kernels.gpu.families import tile_choices
from adamas.kernels.gpu.limits import Limits
from adamas.kernels.gpu.target import GpuTarget
from adamas.kernels.gpu.tiles import Tile


def gpu_plan(computation: Computation, limits: Limits) -> Plan:
    """Plan a computation for a GPU with these limits, with float64 inputs narrowed to float32.

    A cast to integers reads a second array instead, of the input's whole parts.
    """
    per_step = set(computation.per_step)

    def with_whole_parts(value: Value) -> Value:
        if value.op != "cast" or value.dtype not in dtypes.INTEGERS or value.inputs[0].dtype != "float64":
            return value
        (data,) = value.inputs
        array, *order = data.inputs or [data]  # It is a parameter, or the rows that are gathered from one.
        whole = parameter(WHOLE_PARTS + name_of(array), array.shape, "int64")
        if name_of(array) in per_step:
            per_step.add(name_of(whole))
        whole = primitives.gather(whole, *order) if order else whole
        return cast(ops.clip(whole, *dtypes.limits(value.dtype)), value.dtype)

    def narrow(value: Value) -> Value:
        if value.dtype == device_type(value.dtype):
            return value
        if value.op == "subtract":
            raise AdamasError(
                "This network centres its input before rounding it, as a Normalization of features far "
                "from 0 does, but a GPU reads float64 as float32. Pass integers, subtract the mean in "
                'NumPy, or use device="cpu".'
            )
        return Value(value.op, value.inputs, value.shape, device_type(value.dtype), **value.attrs)

    values = rewrite(rewrite(computation.writes.values(), with_whole_parts), narrow)
    writes = dict(zip(computation.writes, values, strict=True))
    # No weight is packed here, so there is nothing to gain from a setup.
    narrowed = replace(computation, writes=writes, per_step=frozenset(per_step), steady=frozenset())
    return make_plan(narrowed, GpuTarget(limits))


class GpuDevice(Device):
    exchanges = True

    def __init__(self, runtime: Runtime, tile: Tile | None = None) -> None:
        """If a `tile` is given, every product uses it, so that checks can reach it with small shapes."""
        self.runtime, self._tile = runtime, tile
        self.name, self.description, self.is_gpu = runtime.name, runtime.description, runtime.is_gpu
        runtime.tiles()

    def _tile_of(self, kernel: Kernel) -> Tile | None:
        choices = tile_choices(kernel, self.runtime.limits)
        return self._tile if self._tile in choices else best_tile(self.runtime, kernel)

    def free_bytes(self) -> int:
        with self.runtime.session():
            return self.runtime.free_bytes()

    def zeros(self, shape: tuple[int, ...]) -> DeviceArray:
        return self.zeros_of_type(shape, "float32")

    def zeros_of_type(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        with self.runtime.session():
            return DeviceArray.zeros(self.runtime, shape, dtype)

    def share(self, array: Array) -> HostArray:
        return HostArray(array)

    def lend(self, array: Array) -> HostArray:
        return HostArray(array, is_streamed=True)

    def write(self, memory: DeviceArray, array: Array) -> None:
        with self.runtime.session():
            memory.write(self.runtime, array)

    def read(self, memory: DeviceArray) -> Array:
        with self.runtime.session():
            return memory.read(self.runtime)

    def eager(self) -> Eager:
        return GpuEager(self.runtime, self.require)

    def build(self, computation: Computation) -> GpuProgram:
        plan = gpu_plan(computation, self.runtime.limits)
        layout = RecordLayout(plan)
        self.require_for(computation, arena_bytes(plan, layout))
        with self.runtime.session():
            return self.runtime.within_limits(lambda: GpuProgram(plan, layout, self.runtime, self._tile_of))
