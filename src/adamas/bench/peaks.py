"""The most arithmetic and memory traffic that a device can do, measured with two generated kernels."""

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
"""In bytes: from what any cache holds to what few do."""

_TRY_SECONDS = 0.02
_TRIES = 5
_MOST_REPEATS = 1 << 30
_GPU_CHAINS, _GPU_UNROLLING, _GROUPS_A_UNIT = 8, 8, 16
_VECTORS_A_PASS = 4
_PIECES_A_THREAD = 8  # So that fast cores do not wait for slow ones.


@dataclass(frozen=True)
class Peak:
    flops: float
    bandwidths: Sequence[float]
    """Bytes read and written a second, updating memory of each of `SIZES` in place."""

    def bandwidth_for(self, size: int) -> float:
        """At the size below, since memory that fits a cache is faster and a floor must not be too high."""
        below = sum(known <= size for known in SIZES[1 : len(self.bandwidths)])
        return max(self.bandwidths[below:])

    def floors_ms(self, workload: Workload) -> tuple[float, float]:
        """The least time for a step's textbook operations, and that for its bytes."""
        moving = workload.least_bytes / self.bandwidth_for(workload.held_bytes)
        return 1000 * workload.operations / self.flops, 1000 * moving


def measure_peak(name: str) -> dict[str, Any] | None:
    """A `Peak`'s fields, or None for a device that runs no generated kernel."""
    device = open_device(name)
    sizes = [size for size in SIZES if size <= device.free_bytes() // 4]
    if isinstance(device, CpuDevice):
        return asdict(_of_cpu(device, sizes))
    if isinstance(device, GpuDevice):
        with device.runtime.session():
            return asdict(_of_gpu(device.runtime, sizes, device.runtime.limits.units))
    return None


def _best_rate(seconds_of: Callable[[int], float], least: float = _TRY_SECONDS) -> float:
    """Repeats a second, over enough of them that starting does not count."""
    repeats = 1
    seconds_of(repeats)
    while (seconds := seconds_of(repeats)) < least and repeats < _MOST_REPEATS:
        repeats = min(math.ceil(repeats * min(1.5 * least / max(seconds, 1e-9), 64)), _MOST_REPEATS)
    return repeats / min(seconds_of(repeats) for _ in range(_TRIES))


def _multiply_adds(k: Builder, out: View, at: Index, repeats: Index, shape: tuple[int, int, int]) -> None:
    """Chains that do not wait for each other. They start from memory, so no compiler can fold them."""
    chains, lanes, unrolling = shape
    factor = k.load(out[at], lanes) * 0.25 + 0.5
    sums = [k.variable(factor + chain) for chain in range(chains)]
    for _ in k.range(repeats):
        for total in sums * unrolling:
            total.set(k.fma(total.get(), factor, factor))
    result: Expr = reduce(add, (total.get() for total in sums))
    k.store(out[at], result * 1e-3)


def _cpu_chains(chip: Chip) -> int:
    return chip.registers * 3 // 4


def _cpu_arithmetic(chip: Chip) -> Builder:
    k = Native()
    out, repeats = k.memory(k.argument(), "float32"), k.index(k.argument(), 0, BIG)
    _multiply_adds(k, out, Index(0), repeats, (_cpu_chains(chip), chip.lanes, 2))
    k.returns(k.word(0))
    return k


def _cpu_traffic(chip: Chip) -> Builder:
    k, run = Native(), _VECTORS_A_PASS * chip.lanes
    memory = k.memory(k.argument(), "float32")
    floats, repeats = (k.index(k.argument(), 0, BIG) for _ in range(2))
    for _, block in k.grid(repeats, floats // run):
        for start in range(0, run, chip.lanes):
            k.add_to(memory[block * run + start], k.literal(1, lanes=chip.lanes))
    k.returns(k.word(0))
    return k


def _of_cpu(device: CpuDevice, sizes: Sequence[int]) -> Peak:
    chip, threads = device.machine.chip, device.target.threads
    arithmetic = callable_function("peak arithmetic", partial(_cpu_arithmetic, chip), "float32")
    traffic = callable_function("peak traffic", partial(_cpu_traffic, chip), "float32")

    with ThreadPoolExecutor(threads) as pool:

        def seconds_of(function: Callable[..., int], arguments: list[Any], repeats: int) -> float:
            started = perf_counter()
            list(pool.map(lambda own: function(*own, repeats), arguments))
            return perf_counter() - started

        def bandwidth(size: int) -> float:
            floats = max(size // (4 * threads) // 64 * 64, 64)
            parts = [(device.zeros((floats,)), floats) for _ in range(threads)]
            return 8 * floats * threads * _best_rate(partial(seconds_of, traffic, parts))

        outs = [(np.zeros(chip.lanes, np.float32),) for _ in range(_PIECES_A_THREAD * threads)]
        rate = _best_rate(partial(seconds_of, arithmetic, outs), 4 * _TRY_SECONDS)
        return Peak(2 * 2 * _cpu_chains(chip) * chip.lanes * len(outs) * rate, [*map(bandwidth, sizes)])


def _of_gpu(runtime: Runtime, sizes: Sequence[int], units: int) -> Peak:
    # A CPU behind OpenCL does not spread a loop's threads over its lanes, so there each has vectors.
    lanes = 1 if runtime.is_gpu else VECTOR
    arithmetic, traffic = Grid(runtime.limits, 1), Grid(runtime.limits, 1)
    threads, groups = arithmetic.thread_count, _GROUPS_A_UNIT * units

    out, repeats = View(arithmetic.buffer("float32"), (lanes,)), arithmetic.scalar(0, _MOST_REPEATS)
    for thread in arithmetic.each(Index(groups * threads)):
        _multiply_adds(arithmetic, out, thread, repeats, (_GPU_CHAINS, lanes, _GPU_UNROLLING))
    memory = View(traffic.buffer("float32"), (VECTOR,))
    for thread in traffic.each(traffic.scalar(0, SIZES[-1])):
        traffic.add_to(memory[thread], traffic.literal(1, lanes=VECTOR))
    sources = [lone_source(kernel, runtime.dialect) for kernel in (arithmetic, traffic)]
    module = runtime.build(runtime.dialect.prelude + "".join(source.text for source in sources))

    def bandwidth(size: int) -> float:
        count = size // (4 * VECTOR)
        call = Call(module, sources[1].name, -(-count // threads), threads, [runtime.allocate(size)], [count])
        return 2 * size / max(min(runtime.seconds(call) for _ in range(2 * _TRIES)), 1e-9)

    results = [runtime.allocate(4 * lanes * groups * threads)]
    rate = _best_rate(lambda n: runtime.seconds(Call(module, sources[0].name, groups, threads, results, [n])))
    return Peak(2 * _GPU_CHAINS * _GPU_UNROLLING * lanes * groups * threads * rate, [*map(bandwidth, sizes)])
