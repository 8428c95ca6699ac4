"""A small computation that uses every family of kernels, on a device and on a reference."""

from collections.abc import Mapping

import numpy as np

from adamas.compiler.plan import Computation
from adamas.devices import cache
from adamas.devices.base import Array, Device
from adamas.devices.cpu.device import CpuDevice
from adamas.devices.gpu.device import GpuDevice
from adamas.errors import AdamasError
from adamas.graph import composites, ops, primitives, windows
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.value import ANY, ROWS, Value, as_float, parameter
from adamas.graph.windows import Window

_BATCH, _ROWS = 8, 13
_TOLERANCE = 1e-4
_WEIGHTS = {"first": (3, 3, 3, 8), "second": (3, 2, 8, 5), "dense": (45, 132)}


def _computation() -> Computation:
    first, second, dense = weights = [parameter(name, shape) for name, shape in _WEIGHTS.items()]
    table, order = parameter("table", (ANY, 12, 12, 3), "uint8"), parameter("order", (ROWS,), "int64")
    x = as_float(primitives.gather(table, order)) * (1 / 255)
    x = ops.tanh(windows.conv(x, first, Window((3, 3)).padded_same((12, 12))))
    x = composites.dropout(windows.pool("max_pool", x, Window((2, 2), (2, 2))), 0.25, stream=1)
    x = ops.elu(windows.conv(x, second, Window((3, 2))))
    x = windows.pool("average_pool", x, Window((2, 3)))
    (result,) = composites.expand([ops.log(ops.softmax(ops.reshape(x, (-1, 45)) @ dense))], training=True)
    updates = (
        weight + 0.001 * slope for weight, slope in zip(weights, gradients(result, weights), strict=True)
    )
    writes = {"result": result, **dict(zip(_WEIGHTS, updates, strict=True))}
    return Computation(writes, _BATCH, per_step=frozenset({"random_key", "first_row"}))


def _inputs() -> tuple[dict[str, Array], Array, dict[str, Array]]:
    random = np.random.default_rng(0)
    weights = {name: 0.2 * random.standard_normal(shape, np.float32) for name, shape in _WEIGHTS.items()}
    moving: dict[str, Array] = {
        "order": random.permutation(20)[:_ROWS].astype(np.int64),
        "random_key": np.array([1, 2], np.uint32),
    }
    return (
        weights,
        random.integers(0, 256, (20, 12, 12, 3), np.uint8),
        moving | {"first_row": np.zeros(2, np.uint32)},
    )


def _on_device(device: Device) -> dict[str, Array]:
    weights, table, moving = _inputs()
    memory = {name: device.zeros(array.shape) for name, array in weights.items()}
    for name, array in weights.items():
        device.write(memory[name], array)
    result = np.zeros((_ROWS, 132), np.float32)
    device.build(_computation()).run(
        {**memory, **moving, "table": device.share(table), "result": result}, _ROWS
    )
    return {"result": result, **{name: device.read(held) for name, held in memory.items()}}


def _interpreted() -> dict[str, Array]:
    weights, table, moving = _inputs()
    writes: Mapping[str, Value] = _computation().writes
    results = []
    for step, order in enumerate(np.split(moving["order"], [_BATCH])):
        own = {"table": table, "order": order, "random_key": moving["random_key"][step], "first_row": 0}
        result, *updated = interpret(list(writes.values()), weights | own, len(order))
        weights = dict(zip(weights, updated, strict=True))
        results.append(result)
    return {"result": np.concatenate(results), **weights}


def _key(device: Device) -> str:
    return cache.key_for(f"self-test {device.name.partition(':')[0]} {device.description}".encode())


def _difference(device: Device) -> bytes:
    expected = _interpreted() if device.name == "cpu" else _on_device(CpuDevice())
    ways = [device]
    if isinstance(device, GpuDevice) and device.is_gpu:  # Shapes this small would take only small tiles.
        ways.append(GpuDevice(device.runtime, device.runtime.tiles()[0]))
    for name, actual in (result for way in ways for result in _on_device(way).items()):
        error = np.abs(actual - expected[name]).max() / np.abs(expected[name]).max()
        if not error <= _TOLERANCE:
            return f"its results are wrong, by {error:.2g} of their size.".encode()
    return b""


def find_fault(device: Device) -> str:
    """What is wrong with the device, if anything. The CPU is the reference, and the interpreter its."""
    try:
        return cache.store(_key(device), _difference(device)).decode()
    except AdamasError as error:
        return str(error)


def known_fault(device: Device) -> str:
    """The same, from the cache if it has been found before. An error is not kept, since it may pass."""
    try:
        return cache.fetch(_key(device), lambda: _difference(device)).decode()
    except AdamasError as error:
        return str(error)
