"""Choosing a product's tile by timing the likeliest few. All give the same bits."""

import numpy as np

from adamas.compiler.plan import Kernel, size_in_bytes
from adamas.devices import cache
from adamas.devices.gpu.commands import module_text
from adamas.devices.gpu.memory import as_bytes
from adamas.devices.gpu.runtime import Call, OutOfMemoryError, Runtime
from adamas.kernels.gpu.families import generate, tile_choices
from adamas.kernels.gpu.source import KernelBody, Passing, source
from adamas.kernels.gpu.tiles import Tile

_CANDIDATES = 3
_TRIES = 3
_LEAST_FLOPS = 50e6  # A smaller product takes little longer than its launch.


def best_tile(runtime: Runtime, kernel: Kernel) -> Tile | None:
    """Return the fastest tile for a product, which is cached on disk, or None for any other kernel."""
    tiles = tile_choices(kernel, runtime.limits)[:_CANDIDATES]
    if kernel.anchor is None or len(tiles) < 2 or kernel.anchor.attrs["flops"] * kernel.rows < _LEAST_FLOPS:
        return tiles[0] if tiles else None
    key = cache.key_for(f"tile {runtime.description} {runtime.limits}".encode() + kernel.fingerprint)
    try:
        return tiles[cache.fetch(key, lambda: bytes([_fastest(runtime, kernel, tiles)]))[0]]
    except OutOfMemoryError:
        return tiles[0]


def _fastest(runtime: Runtime, kernel: Kernel, tiles: list[Tile]) -> int:
    passing = [Passing.POINTER] * len(kernel.slots)
    sources = [
        source([KernelBody(generate(kernel, runtime.limits, t), passing)], runtime.dialect, in_loop=True)
        for t in tiles
    ]
    module = runtime.build(module_text(sources, runtime.dialect))
    sizes = (size_in_bytes(slot) * (kernel.rows if slot.has_rows else 1) for slot in kernel.slots)
    arena, *buffers = map(runtime.allocate, (4, *sizes))
    runtime.write(arena, 0, as_bytes(np.array(kernel.rows, np.int32)))
    calls = [
        Call(module, each.name, each.groups, each.threads, [arena, *buffers], [], time=0) for each in sources
    ]
    return int(np.argmin([min(runtime.seconds(call) for _ in range(_TRIES)) for call in calls]))
