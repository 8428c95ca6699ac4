"""A device's peak arithmetic rate and memory bandwidth, measured with two generated kernels."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial, reduce
from operator import add
from time import perf_counter
from typing import Any

import numpy as np

from adamas.bench.workloads import Workload
from adamas.devices.choice import open_device
from adamas.devices.cpu.device import CpuDevice
from adamas.devices.cpu.objects import callable_function
from adamas.devices.gpu.device import GpuDevice
from adamas.devices.gpu.runtime import Call, Runtime
from adamas.kernels.cpu.chip import Chip
from adamas.kernels.cpu.native import BIG, Native
from adamas.kernels.gpu.frame import VECTOR, Grid
from adamas.kernels.gpu.source import lone_source
from adamas.kernels.index import Index
from adamas.kernels.language import Builder, Expr, View

SIZES = tuple(1 << power for power in range(16, 29, 2))
"""The buffer sizes in bytes at which bandwidth is measured, from what any cache holds to what few do."""

_TRIAL_SECONDS = 0.02
_TRIALS = 5
_MAX_REPEATS = 1 << 30
_CPU_UNROLLING = 2
_GPU_CHAINS, _GPU_UNROLLING, _GROUPS_PER_UNIT = 8, 8, 16
_VECTORS_PER_ITERATION = 4
_TASKS_PER_THREAD = 8  # So that fast cores do not wait for slow ones.


@dataclass(frozen=True)
class Roofline:
    flops: float
    bandwidths: Sequence[float]
    """The bytes read and written per second while a buffer of each of `SIZES` is updated in place."""

    def bandwidth_for(self, size: int) -> float:
        """Return the best bandwidth from the next measured size down, so that a floor is never too high."""
        below = sum(known <= size for known in SIZES[1 : len(self.bandwidths)])
        return max(self.bandwidths[below:])

    def floors_ms(self, workload: Workload) -> tuple[float, float]:
        """Return two lower bounds on a step's time: for its arithmetic, and for its memory traffic."""
        traffic_seconds = workload.min_traffic_bytes / self.bandwidth_for(workload.state_bytes)
        return 1000 * workload.operations / self.flops, 1000 * traffic_seconds


def measure_roofline(name: str) -> dict[str, Any] | None:
    """Return a `Roofline`'s fields, or None for a device that runs no generated kernel."""
    device = open_device(name)
    sizes = [size for size in SIZES if size <= device.free_bytes() // 4]
    if isinstance(device, CpuDevice):
        return asdict(_measure_cpu(device, sizes))
    if isinstance(device, GpuDevice):
        with device.runtime.session():
            return asdict(_measure_gpu(device.runtime, sizes, device.runtime.limits.units))
    return None


def _best_rate(seconds_of: Callable[[int], float], min_seconds: float = _TRIAL_SECONDS) -> float:
    """Return the best repeats per second, in trials long enough that starting one does not count."""
    repeats = 1
    seconds_of(repeats)
    while (seconds := seconds_of(repeats)) < min_seconds and repeats < _MAX_REPEATS:
        repeats = min(math.ceil(repeats * min(1.5 * min_seconds / max(seconds, 1e-9), 64)), _MAX_REPEATS)
    return repeats / min(seconds_of(repeats) for _ in range(_TRIALS))


def _multiply_adds(
    k: Builder, out: View, at: Index, repeats: Index, chains: int, lanes: int, unrolling: int
) -> None:
    """Emit independent chains of multiply-adds. They start from memory, so no compiler can fold them."""
    factor = k.load(out[at], lanes) * 0.25 + 0.5
    sums = [k.variable(factor + chain) for chain in range(chains)]
    for _ in k.range(repeats):
        for total in sums * unrolling:
            total.set(k.fma(total.get(), factor, factor))
    result: Expr = reduce(add, (total.get() for total in sums))
    k.store(out[at], result * 1e-3)


def _cpu_chains(chip: Chip) -> int:
    return chip.registers * 3 // 4


def _cpu_arithmetic_kernel(chip: Chip) -> Builder:
    k = Native()
    out, repeats = k.memory(k.argument(), "float32"), k.index(k.argument(), 0, BIG)
    _multiply_adds(k, out, Index(0), repeats, _cpu_chains(chip), chip.lanes, _CPU_UNROLLING)
    k.returns(k.word(0))
    return k


def _cpu_traffic_kernel(chip: Chip) -> Builder:
    k = Native()
    run = _VECTORS_PER_ITERATION * chip.lanes
    memory = k.memory(k.argument(), "float32")
    floats, repeats = (k.index(k.argument(), 0, BIG) for _ in range(2))
    for _, block in k.grid(repeats, floats // run):
        for start in range(0, run, chip.lanes):
            k.add_to(memory[block * run + start], k.literal(1, lanes=chip.lanes))
    k.returns(k.word(0))
    return k


def _measure_cpu(device: CpuDevice, sizes: Sequence[int]) -> Roofline:
    chip, threads = device.machine.chip, device.target.threads
    arithmetic = callable_function("peak arithmetic", partial(_cpu_arithmetic_kernel, chip), "float32")
    traffic = callable_function("peak traffic", partial(_cpu_traffic_kernel, chip), "float32")

    with ThreadPoolExecutor(threads) as pool:

        def seconds_of(function: Callable[..., int], arguments: list[Any], repeats: int) -> float:
            started = perf_counter()
            list(pool.map(lambda task: function(*task, repeats), arguments))
            return perf_counter() - started

        def bandwidth(size: int) -> float:
            floats = max(size // (4 * threads) // 64 * 64, 64)
            parts = [(device.zeros((floats,)), floats) for _ in range(threads)]
            return 8 * floats * threads * _best_rate(partial(seconds_of, traffic, parts))

        outs = [(np.zeros(chip.lanes, np.float32),) for _ in range(_TASKS_PER_THREAD * threads)]
        rate = _best_rate(partial(seconds_of, arithmetic, outs), 4 * _TRIAL_SECONDS)
        flops = 2 * _CPU_UNROLLING * _cpu_chains(chip) * chip.lanes * len(outs) * rate
        return Roofline(flops, [bandwidth(size) for size in sizes])


def _measure_gpu(runtime: Runtime, sizes: Sequence[int], units: int) -> Roofline:
    # A CPU behind OpenCL does not spread a loop's threads over its lanes, so there each thread gets a vector.
    lanes = 1 if runtime.is_gpu else VECTOR
    arithmetic, traffic = Grid(runtime.limits, 1), Grid(runtime.limits, 1)
    threads, groups = arithmetic.thread_count, _GROUPS_PER_UNIT * units

    out, repeats = View(arithmetic.buffer("float32"), (lanes,)), arithmetic.scalar(0, _MAX_REPEATS)
    for thread in arithmetic.each(Index(groups * threads)):
        _multiply_adds(arithmetic, out, thread, repeats, _GPU_CHAINS, lanes, _GPU_UNROLLING)
    memory = View(traffic.buffer("float32"), (VECTOR,))
    for thread in traffic.each(traffic.scalar(0, SIZES[-1])):
        traffic.add_to(memory[thread], traffic.literal(1, lanes=VECTOR))
    sources = [lone_source(kernel, runtime.dialect) for kernel in (arithmetic, traffic)]
    module = runtime.build(runtime.dialect.prelude + "".join(source.text for source in sources))

    def bandwidth(size: int) -> float:
        count = size // (4 * VECTOR)
        call = Call(module, sources[1].name, -(-count // threads), threads, [runtime.allocate(size)], [count])
        return 2 * size / max(min(runtime.seconds(call) for _ in range(2 * _TRIALS)), 1e-9)

    results = [runtime.allocate(4 * lanes * groups * threads)]
    rate = _best_rate(lambda n: runtime.seconds(Call(module, sources[0].name, groups, threads, results, [n])))
    flops = 2 * _GPU_UNROLLING * _GPU_CHAINS * lanes * groups * threads * rate
    return Roofline(flops, [bandwidth(size) for size in sizes])
