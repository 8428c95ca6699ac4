"""Running graphs through the device interface alone, so on any device."""

from dataclasses import replace

import numpy as np

import adamas as ad
from adamas.devices import opencl
from adamas.devices.gpu.device import GpuDevice
from adamas.graph import ops
from adamas.graph.interpreter import interpret
from adamas.graph.value import ROWS, parameter
from adamas.graph.walk import topological
from tests.support.guarded import assert_close, build


class Compiled:
    def __init__(self, device, outputs, batch):
        self.device, self.outputs = device, outputs
        self.program = build(device, outputs, batch)
        self.parameters = {v.attrs["name"]: v for v in topological(outputs) if v.op == "parameter"}

    def __call__(self, arrays, rows):
        device = self.device
        given = {n: arrays[n] if v.has_rows else device.share(arrays[n]) for n, v in self.parameters.items()}
        results = {
            f"out{number}": np.full([rows if n == ROWS else n for n in v.shape], 99, v.dtype)
            if v.has_rows
            else device.zeros(v.shape)
            for number, v in enumerate(self.outputs)
        }
        self.program.run(given | results, rows)
        return [
            r if v.has_rows else device.read(r) for r, v in zip(results.values(), self.outputs, strict=True)
        ]


def check_case(case, device):
    """Compare the device with the interpreter on a full batch, a short one and one row."""
    compiled = Compiled(device, case.graph(), case.batch)
    for rows in (case.batch, max(case.batch * 2 // 3, 1), 1):
        arrays = case.arrays(rows)
        for actual, expected in zip(
            compiled(arrays, rows), interpret(compiled.outputs, arrays, rows), strict=True
        ):
            assert_close(actual, expected)


def private_opencl(**limits):
    """Return a private instance of the first OpenCL device, which claims these limits."""
    runtime = opencl.OpenClRuntime(opencl._discover()[1][0], 0)
    runtime.limits = replace(runtime.limits, **limits)
    return GpuDevice(runtime)


FUNCTIONS = [
    ops.exp,
    ops.expm1,
    ops.log,
    ops.log1p,
    ops.tanh,
    ops.sigmoid,
    ops.softplus,
    ops.elu,
    ops.relu,
    ops.sqrt,
    ops.erf,
    ops.floor,
    ops.sin,
    ops.cos,
]


def check_functions(device):
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 4000), np.linspace(0, 105, 4000), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    outputs = [function(parameter("x", x.shape)) for function in FUNCTIONS]
    results = Compiled(device, outputs, 1)({"x": x}, 1)
    for function, actual, expected in zip(FUNCTIONS, results, interpret(outputs, {"x": x}), strict=True):
        with np.errstate(over="ignore"):
            expected = expected.astype(np.float32)
        np.testing.assert_allclose(actual, expected, rtol=5e-7, atol=2e-38, err_msg=function.__name__)


def check_tensors(device):
    """Check a few small ops that reach every kind of eager kernel, quickly enough for simulators."""
    a = np.arange(7 * 70, dtype=np.float32).reshape(7, 70) % 9 - 4
    for function in (
        lambda x: 2 - x[::-1, 1::3] * x[0, :23],
        lambda x: x.T > 0,
        lambda x: x.sum(1),
        lambda x: x.T.max(1),
        lambda x: x @ x[::-2].T,
        lambda x: x[:, :21].T @ x[:, ::-4],
        lambda x: x @ x[3],
    ):
        np.testing.assert_array_equal(function(ad.tensor(a, device)).numpy(), function(a))
    np.testing.assert_array_equal(ad.grad(lambda x: (x * x).sum())(ad.tensor(a, device)[1:]), 2 * a[1:])
