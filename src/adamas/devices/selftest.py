"""Testing a device, by comparing its results for a small training run with those of a reference.

The reference for any other device is the CPU, and the reference for the CPU is the interpreter.
"""

import numpy as np

from adamas.compiler.plan import Computation
from adamas.devices import cache
from adamas.devices.base import Array, Device
from adamas.devices.cpu.device import CpuDevice
from adamas.devices.gpu.device import GpuDevice
from adamas.errors import AdamasError
from adamas.graph import composites, ops, primitives
from adamas.graph.gradients import gradients
from adamas.graph.interpreter import interpret
from adamas.graph.spatial import windows
from adamas.graph.spatial.windows import Window
from adamas.graph.value import ANY, ROWS, as_float, parameter

_BATCH, _ROWS = 8, 13
_TOLERANCE = 1e-4
_WEIGHTS = {"first": (3, 3, 3, 8), "second": (3, 2, 8, 5), "dense": (45, 132)}


def find_fault(device: Device, *, trusting_cache: bool = False) -> str:
    """Return what is wrong with a device, or "". The result is cached, but not an error, which may pass."""
    key = cache.key_for(f"self-test {device.name.partition(':')[0]} {device.description}".encode())
    try:
        fault = (
            cache.fetch(key, lambda: _compare(device))
            if trusting_cache
            else cache.store(key, _compare(device))
        )
    except AdamasError as error:
        return str(error)
    return fault.decode()


def _compare(device: Device) -> bytes:
    expected = _run_interpreter() if device.name == "cpu" else _run_on(CpuDevice())
    variants = [device]
    if isinstance(device, GpuDevice) and device.is_gpu:  # Shapes this small would take only small tiles.
        variants.append(GpuDevice(device.runtime, device.runtime.tiles()[0]))
    for variant in variants:
        for name, actual in _run_on(variant).items():
            error = np.abs(actual - expected[name]).max() / np.abs(expected[name]).max()
            if not error <= _TOLERANCE:
                return f"its results are wrong, by {error:.2g} of their size.".encode()
    return b""


def _computation() -> Computation:
    """Return a training step that uses every family of kernels."""
    first, second, dense = weights = [parameter(name, shape) for name, shape in _WEIGHTS.items()]
    table, order = parameter("table", (ANY, 12, 12, 3), "uint8"), parameter("order", (ROWS,), "int64")
    x = as_float(primitives.gather(table, order)) * (1 / 255)
    x = ops.tanh(windows.conv(x, first, Window((3, 3)).padded_same((12, 12))))
    x = composites.dropout(windows.pool("max_pool", x, Window((2, 2), (2, 2))), 0.25, stream=1)
    x = ops.elu(windows.conv(x, second, Window((3, 2))))
    x = windows.pool("average_pool", x, Window((2, 3)))
    (result,) = composites.expand([ops.log(ops.softmax(ops.reshape(x, (-1, 45)) @ dense))], training=True)
    writes = {"result": result}
    for name, weight, gradient in zip(_WEIGHTS, weights, gradients(result, weights), strict=True):
        writes[name] = weight + 0.001 * gradient
    return Computation(writes, _BATCH, per_step=frozenset({"random_key", "first_row"}))


def _inputs() -> tuple[dict[str, Array], Array, dict[str, Array]]:
    """Return the weights, the table of images, and the arrays that differ from step to step."""
    random = np.random.default_rng(0)
    weights = {name: 0.2 * random.standard_normal(shape, np.float32) for name, shape in _WEIGHTS.items()}
    by_step: dict[str, Array] = {
        "order": random.permutation(20)[:_ROWS].astype(np.int64),
        "random_key": np.array([1, 2], np.uint32),
        "first_row": np.zeros(2, np.uint32),
    }
    return weights, random.integers(0, 256, (20, 12, 12, 3), np.uint8), by_step


def _run_on(device: Device) -> dict[str, Array]:
    weights, table, by_step = _inputs()
    memories = {name: device.zeros(array.shape) for name, array in weights.items()}
    for name, array in weights.items():
        device.write(memories[name], array)
    result = np.zeros((_ROWS, 132), np.float32)
    program = device.build(_computation())
    program.run({**memories, **by_step, "table": device.share(table), "result": result}, _ROWS)
    return {"result": result, **{name: device.read(memory) for name, memory in memories.items()}}


def _run_interpreter() -> dict[str, Array]:
    weights, table, by_step = _inputs()
    outputs, results = list(_computation().writes.values()), []
    for order, key in zip(np.split(by_step["order"], [_BATCH]), by_step["random_key"], strict=True):
        arrays = {**weights, "table": table, "order": order, "random_key": key, "first_row": 0}
        result, *updated = interpret(outputs, arrays, len(order))
        weights = dict(zip(weights, updated, strict=True))
        results.append(result)
    return {"result": np.concatenate(results), **weights}
